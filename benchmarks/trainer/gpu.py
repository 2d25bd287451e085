"""BERT-base on one GPU. It needs no downloads: speed depends on neither the weights nor the words."""

from pathlib import Path

import numpy as np

from .measure import Workload, compare, our_rank, scratch, trainer, verdict

# NVIDIA's figures for dense bf16.
_PEAK_TFLOPS = {"NVIDIA H100 80GB HBM3": 989.4, "NVIDIA H200": 989.4, "NVIDIA A100": 312.0}
_HIDDEN, _LAYERS, _VOCABULARY = 768, 12, 30522
_TRAINER_BEST = {
    "bf16": True,
    "tf32": True,
    "torch_compile": True,
    "dataloader_num_workers": 8,
    "dataloader_persistent_workers": True,
    "dataloader_drop_last": True,
    "logging_nan_inf_filter": False,
    "accelerator_config": {"non_blocking": True},
}


def make_inputs(folder: Path, tokens: int) -> None:
    import transformers

    words = [f"w{n}" for n in range(_VOCABULARY - 5)]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    transformers.BertTokenizer(vocab={word: n for n, word in enumerate(vocabulary)}).save_pretrained(folder / "model")
    transformers.BertForMaskedLM(transformers.BertConfig()).save_pretrained(folder / "model")
    shares = 1 / np.arange(1, len(words) + 1)  # Zipf's law, as in real text.
    lines = np.random.default_rng(0).choice(words, (tokens // 500, 500), p=shares / shares.sum())
    (folder / "corpus.txt").write_text("".join(" ".join(line) + "\n" for line in lines.tolist()))


def flops_per_token(length: int) -> float:
    """The matrix products that rankyard really does, forward and backward. Recomputing and padding do not count."""
    masked = 0.15 * (length - 2) / length
    projections = _LAYERS * 3 * _HIDDEN**2
    rest = (_LAYERS - 1 + masked) * (2 * length * _HIDDEN + 9 * _HIDDEN**2)  # The last layer: masked places only.
    return 6 * (projections + rest + masked * _HIDDEN * (_HIDDEN + _VOCABULARY))


def bert_base(repeats: int, batch_size: int, max_length: int, with_defaults: bool) -> bool:
    import torch

    if not torch.cuda.is_available():
        print("\nThere is no GPU, so BERT-base is not measured.")
        return True
    name = torch.cuda.get_device_name()
    with scratch() as folder:
        make_inputs(folder, 2_000_000)
        workload = Workload("mlm", folder / "model", folder / "corpus.txt", 120, 20, batch_size, max_length)
        contestants = {
            "rankyard": lambda: our_rank(workload),
            "Trainer, bf16 and compile": lambda: trainer(workload, **_TRAINER_BEST),
        }
        if with_defaults:
            contestants["Trainer, defaults"] = lambda: trainer(workload)
        found = compare(f"Masked LM, BERT-base, batch {batch_size}, length {max_length}, {name}", contestants, repeats)
    speed = found["rankyard"]["steady"]
    met = verdict("Times Trainer's best, once warm", speed / found["Trainer, bf16 and compile"]["steady"], least=1.5)
    tflops = speed * flops_per_token(max_length) / 1e12
    print(f"- TFLOP/s really done: {tflops:.0f}")
    for known, peak in _PEAK_TFLOPS.items():
        if name.startswith(known):
            met &= verdict(f"Share of the peak, {peak:g} TFLOP/s", tflops / peak, least=0.4)
    return met
