"""What BERT-Tiny reaches on each task's test rows, against what the peer does."""

import csv
import json
from collections import Counter
from statistics import fmean

from .data import DATA_SETS, DataFolder
from .measure import Figures, outcome, peer, rankyard, scratch, tiny_model

_MARGIN = 0.02
_SEEDS = 3
_RARE_CLASSES, _RARE_ROWS = 20, 5


def quality(task: str, data: DataFolder) -> bool:
    """rankyard runs once, as its training is deterministic. The peer's mean is measured only if it is needed."""
    data_set = DATA_SETS[task]
    files = [f"--model={tiny_model()}", f"--data={data.train(task)}", f"--eval-data={data.test(task)}"]
    flags = [f"--task={task}", *files, f"--epochs={data_set.epochs}", f"--learning-rate={data_set.learning_rate}"]
    flags += ["--batch-size=32", "--max-length=128"]
    with scratch() as folder:
        seconds = rankyard(folder, "train", *flags, *data_set.flags)["seconds"]
        reached = json.loads((folder / "run" / "summary.json").read_text())["eval"]
    print(f"\n### {task}: {data_set.name}, {data_set.epochs} epochs, learning rate {data_set.learning_rate:g}\n")
    print(f"- End to end: {seconds:.0f} s, with {reached['examples']:,} test rows", flush=True)
    # A correlation is undefined if the model gives every row the same score.
    ours = {metric: reached[metric] or 0 for metric in data_set.peer_reached}
    peer_runs = []
    if any(ours[metric] < recorded - _MARGIN for metric, recorded in data_set.peer_reached.items()):
        print(f"- rankyard: {', '.join(f'{metric} {value:.3f}' for metric, value in ours.items())}")
        print("- The peer's recorded figure is higher, but from one run. Training it with three seeds.", flush=True)
        peer_runs = [peer(*flags, f"--seed={seed}") for seed in range(_SEEDS)]
    met = True
    for metric, recorded in data_set.peer_reached.items():
        peers = min(recorded, _mean(metric, peer_runs)) if peer_runs else recorded
        met &= outcome(metric, ours[metric], least=round(peers - _MARGIN, 3))
    return met


def _mean(metric: str, runs: list[Figures]) -> float:
    values = [run[metric] for run in runs]
    print(f"- The peer's {metric}: {fmean(values):.3f}, the mean of {', '.join(f'{each:.3f}' for each in values)}")
    return fmean(values)


def rare_classes(data: DataFolder) -> bool:
    """Macro F1 on the whole test file, after every third class of the training file is cut to a few rows."""
    with data.train("classify").open(newline="") as file:
        header, *rows = csv.reader(file)
    rare, seen = sorted({label for _, label in rows})[::3][:_RARE_CLASSES], Counter[str]()
    rows = [row for row in rows if seen.update([row[1]]) or row[1] not in rare or seen[row[1]] <= _RARE_ROWS]
    print(f"\n### classify: {data.name('classify')}, with {_RARE_ROWS} rows in each of {_RARE_CLASSES} classes\n")
    means = {}
    for weights in ("none", "balanced"):
        reached = []
        for seed in range(_SEEDS):
            with scratch() as folder:
                with (folder / "rows.csv").open("w", newline="") as file:
                    csv.writer(file).writerows([header, *rows])
                files = [f"--model={tiny_model()}", f"--data={folder}/rows.csv", f"--eval-data={data.test('classify')}"]
                flags = ["--epochs=8", "--learning-rate=5e-4", f"--class-weights={weights}", f"--seed={seed}"]
                rankyard(folder, "train", "--task=classify", *files, *flags)
                reached.append(json.loads((folder / "run/summary.json").read_text())["eval"]["macro_f1"])
        means[weights] = fmean(reached)
        print(f"- --class-weights {weights}: {means[weights]:.3f}, of {', '.join(f'{f1:.3f}' for f1 in reached)}")
    return outcome("The gain in macro F1", means["balanced"] - means["none"], least=0.001)
