"""BERT-Tiny's speed on each task, and preparing a corpus."""

from collections.abc import Callable
from typing import Any

from .data import DATA_SETS, DataFolder
from .measure import Figures, Workload, compare, medians, ours, outcome, rankyard, scratch, tiny_model, trainer

FEWEST_STEPS = 5
_DEFAULTS, _BEST = "Trainer, defaults", "Trainer, best"


def masked_lm(data: DataFolder, repeats: int, steps: int, compiled: bool = False) -> bool:
    """`compiled` gives Trainer torch.compile, which is faster once warm but takes longer to start than these steps."""
    found = _compare("mlm", data, repeats, steps, {"torch_compile": True} if compiled else {})
    us, default = found["rankyard"], found[_DEFAULTS]
    fast = outcome("Times Trainer's default speed", us["speed"] / default["speed"], least=5)
    return outcome("Times Trainer's default memory", us["memory"] / default["memory"], most=1) and fast


def fine_tuning(task: str, data: DataFolder, repeats: int, steps: int) -> bool:
    # A pair's negatives are the rest of its batch, so grouping would change what embed learns.
    tuning = {} if task == "embed" else {"train_sampling_strategy": "group_by_length"}
    found = _compare(task, data, repeats, steps, tuning)
    speeds = {name: figures["speed"] for name, figures in found.items()}
    ahead = outcome("Times Trainer's faster settings", speeds.pop("rankyard") / max(speeds.values()), least=1)
    return outcome("Times Trainer's default speed", found["rankyard"]["speed"] / speeds[_DEFAULTS], least=1.5) and ahead


def _compare(task: str, data: DataFolder, repeats: int, steps: int, tuning: dict[str, Any]) -> dict[str, Figures]:
    """Trainer's best is `tuning`, and bf16 where the CPU has it. With neither, it is its defaults, which run once."""
    import torch

    if torch.cpu._is_avx512_bf16_supported():
        tuning = tuning | {"bf16": True}
    workload = Workload(task, tiny_model(), data.train(task), steps, warm_steps=max(steps // 10, 3))
    contestants: dict[str, Callable[[], Figures]] = {
        "rankyard": lambda: ours(workload, *DATA_SETS[task].flags),
        _DEFAULTS: lambda: trainer(workload),
    }
    if tuning:
        contestants[_BEST] = lambda: trainer(workload, **tuning)
    found = compare(f"{task}: BERT-Tiny, {data.name(task)}, batch 32, length 128, {steps} steps", contestants, repeats)
    if tuning:
        whole, warm = (found["rankyard"][key] / found[_BEST][key] for key in ("speed", "steady"))
        print(f"- Times Trainer's best ({', '.join(tuning)}): {whole:.3f}, and once warm {warm:.3f}")
    return found


def preparing(data: DataFolder, repeats: int) -> bool:
    text, found = data.train("mlm").read_bytes(), []
    print(f"\n### Preparing one file\n\nMedians of {repeats}.\n\n| MB | end to end, s | peak RAM, MiB |\n|---|---|---|")
    for copies in (5, 50):
        runs = []
        for _ in range(repeats):
            with scratch() as folder:
                (folder / "corpus.txt").write_bytes(text * copies)
                runs.append(
                    rankyard(folder, "prepare", "--task=mlm", f"--data={folder}/corpus.txt", f"--model={tiny_model()}")
                )
        found.append(medians(runs))
        print(f"| {len(text) * copies / 1e6:.0f} | {found[-1]['seconds']:.1f} | {found[-1]['memory']:,.0f} |")
    small, large = found
    print()
    linear = outcome("Times as long for ten times the corpus", large["seconds"] / small["seconds"], most=10)
    return outcome("Times the memory", large["memory"] / small["memory"], most=1.1) and linear
