"""BERT-base on one GPU. It needs no downloads: speed depends on neither the weights nor the words."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rankyard.runner.bert.settings import KERNELS, Settings

from .arithmetic import flops_per_token
from .measure import Workload, compare, our_rank, outcome, scratch, trainer

# NVIDIA's figures for dense bf16.
_PEAK_TFLOPS = {"NVIDIA H100 80GB HBM3": 989.4, "NVIDIA H200": 989.4, "NVIDIA A100": 312.0}
_PEER = "Trainer, bf16 and compile"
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


def make_inputs(folder: Path, config: Any, tokens: int) -> None:
    import transformers

    words = [f"w{n}" for n in range(config.vocab_size - 5)]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    transformers.BertTokenizer(vocab={word: n for n, word in enumerate(vocabulary)}).save_pretrained(folder / "model")
    transformers.BertForMaskedLM(config).save_pretrained(folder / "model")
    shares = 1 / np.arange(1, len(words) + 1)  # Zipf's law, as in real text.
    lines = np.random.default_rng(0).choice(words, (tokens // 500, 500), p=shares / shares.sum())
    (folder / "corpus.txt").write_text("".join(" ".join(line) + "\n" for line in lines.tolist()))


def bert_base(repeats: int, batch_size: int, max_length: int, with_defaults: bool, shape: Path | None) -> bool:
    """With `shape`, the folder of another configuration, it also runs on a CPU, and has no target."""
    import torch
    import transformers

    if not (on_gpu := torch.cuda.is_available()) and not shape:
        print("\nThere is no GPU, so BERT-base is not measured on one.")
        return True
    name = torch.cuda.get_device_name() if on_gpu else "a CPU"
    config = transformers.BertConfig.from_pretrained(shape) if shape else transformers.BertConfig()
    best = _TRAINER_BEST if on_gpu else {"bf16": True, "torch_compile": True}
    with scratch() as folder:
        make_inputs(folder, config, 2_000_000)
        workload = Workload("mlm", folder / "model", folder / "corpus.txt", 120, 20, batch_size, max_length)
        contestants = {f"rankyard, {each}": partial(our_rank, workload, each) for each in KERNELS}
        contestants[_PEER] = lambda: trainer(workload, **best)
        if with_defaults:
            contestants["Trainer, defaults"] = lambda: trainer(workload)
        title = f"Masked LM, {shape or 'BERT-base'}, batch {batch_size}, length {max_length}, {name}"
        found = compare(title, contestants, repeats)
    met = True
    for kernels in KERNELS:
        speed = found[f"rankyard, {kernels}"]["steady"]
        ratio, tflops = speed / found[_PEER]["steady"], speed * flops_per_token(config, max_length) / 1e12
        if not found[f"rankyard, {kernels}"]["has_its_kernels"]:
            print(f"- {kernels} could not be used, so its row is torch's again.")
        elif shape or kernels != Settings.kernels:
            print(f"- {kernels}: {ratio:.3f} times Trainer's best once warm, at {tflops:.3g} TFLOP/s")
        else:
            met &= outcome(f"{kernels}, the default, times Trainer's best once warm", ratio, least=1.5)
            for peak in (peak for known, peak in _PEAK_TFLOPS.items() if name.startswith(known)):
                met &= outcome(f"Its share of the peak, {peak:g} TFLOP/s", tflops / peak, least=0.4)
    return met
