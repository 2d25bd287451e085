"""BERT-Tiny on real data, and preparing a corpus."""

import json
from pathlib import Path

from .data import Data
from .measure import Workload, compare, medians, ours, rankyard, scratch, trainer, verdict

MODEL = "google/bert_uncased_L-2_H-128_A-2"


def _model() -> Path:
    from rankyard.runner.bert_jobs.models import resolve_model

    return Path(resolve_model(MODEL).location)


def _has_bf16() -> bool:
    import torch

    return bool(torch.cpu._is_avx512_bf16_supported())


def masked_lm(data: Data, repeats: int, compiled: bool = False) -> bool:
    """`compiled` gives Trainer torch.compile, which is faster once warm but takes longer to start than these steps."""
    workload = Workload("mlm", _model(), data.prose, steps=20, warm_steps=3)
    best = "Trainer, compiled" if compiled else "Trainer, best"
    contestants = {
        "rankyard": lambda: ours(workload),
        "Trainer, defaults": lambda: trainer(workload),
        best: lambda: trainer(workload, bf16=_has_bf16(), torch_compile=compiled),
    }
    found = compare(f"Masked LM, BERT-Tiny, {data.prose_name}, batch 32, length 128, 20 steps", contestants, repeats)
    us, default = found["rankyard"], found["Trainer, defaults"]
    print(f"- Times the speed of {best}, once warm: {us['steady'] / found[best]['steady']:.3f}")
    fast = verdict("Times Trainer's default speed", us["speed"] / default["speed"], least=5)
    return verdict("Times Trainer's default memory", us["memory"] / default["memory"], most=1) and fast


def classification(data: Data, repeats: int) -> bool:
    workload = Workload("classify", _model(), data.questions, steps=200, warm_steps=20)
    contestants = {
        "rankyard": lambda: ours(workload),
        "Trainer, defaults": lambda: trainer(workload),
        "Trainer, best": lambda: trainer(workload, bf16=_has_bf16(), train_sampling_strategy="group_by_length"),
    }
    found = compare(f"Classification, BERT-Tiny, {data.questions_name}, batch 32, 200 steps", contestants, repeats)
    speeds = {name: figures["speed"] for name, figures in found.items()}
    print(f"- Times Trainer's best: {speeds['rankyard'] / speeds['Trainer, best']:.3f}")
    return verdict("Times Trainer's default speed", speeds["rankyard"] / speeds["Trainer, defaults"], least=1.5)


def accuracy(data: Data, repeats: int) -> bool:
    """Runs only once, whatever `repeats` is, as training is deterministic."""
    if not data.test_questions:
        print("\nAccuracy is not measured, as that needs the real data: see --data.")
        return True
    files = [f"--data={data.questions}", f"--eval-data={data.test_questions}", f"--model={_model()}"]
    with scratch() as folder:
        figures = rankyard(folder, "train", "--task=classify", *files, "--epochs=8", "--learning-rate=5e-4")
        result = json.loads((folder / "run" / "summary.json").read_text())["eval"]
    print(f"\n### Banking77, 8 epochs, learning rate 5e-4\n\n- End to end: {figures['seconds']:.0f} s")
    return verdict(f"Accuracy on {result['examples']:,} test rows", result["accuracy"], least=0.87)


def preparing(data: Data, repeats: int) -> bool:
    text, found = data.prose.read_bytes(), []
    print(f"\n### Preparing one file\n\nMedians of {repeats}.\n\n| MB | end to end, s | peak RAM, MiB |\n|---|---|---|")
    for copies in (5, 50):
        runs = []
        for _ in range(repeats):
            with scratch() as folder:
                (folder / "corpus.txt").write_bytes(text * copies)
                runs.append(
                    rankyard(folder, "prepare", "--task=mlm", f"--data={folder}/corpus.txt", f"--model={_model()}")
                )
        found.append(medians(runs))
        print(f"| {len(text) * copies / 1e6:.0f} | {found[-1]['seconds']:.1f} | {found[-1]['memory']:,.0f} |")
    small, large = found
    print()
    linear = verdict("Times as long for ten times the corpus", large["seconds"] / small["seconds"], most=10)
    return verdict("Times the memory", large["memory"] / small["memory"], most=1.1) and linear
