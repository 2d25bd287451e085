"""python -m benchmarks.startup: what comes before the first step, and how busy the queue worker keeps its model.

The data and the models are made up. The stack is the tests' emulator, on which no job starts, so Docker is not needed.
"""

import contextlib
import json
import os
import random
import resource
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import transformers

from benchmarks.client import keep_from_aws, outcome, spread, timed
from rankyard.runner.bert.data import cache
from rankyard.runner.bert.data.datasets import PackedDataset
from rankyard.runner.bert.data.vocabulary import Vocabulary
from rankyard.runner.bert.settings import Settings
from rankyard.runner.bert.tasks.registry import make_task
from rankyard.runner.contract.job.spec import Spec
from rankyard.runner.contract.storage.stores import S3Store
from rankyard.runner.node.logs.log import Log
from rankyard.runner.node.staging.inputs import StagedInputs
from rankyard.runner.serve import worker
from rankyard.runner.serve.batching import Batcher
from rankyard.runner.serve.loading import load
from tests.support.tiny_model import make_tiny_model

RANKYARD = Path(sys.executable).with_name("rankyard")
WORDS = ["the", "a", "cat", "dog", "bank", "card", "red", "blue", "money", "paris"]
ROUNDS = 5
OPEN_FILES, MOST_SLOWDOWN = 64, 1.2
MOST_SECONDS = 2
CALL_SECONDS, MESSAGES, LEAST_BUSY = 0.02, 600, 0.9


def write_corpus(folder: Path, files: int, kilobytes: int, *, labelled: bool = False, first: int = 0) -> Path:
    folder.mkdir(exist_ok=True)
    rng = random.Random(f"{folder.name} {first}")
    lines = [" ".join(rng.choices(WORDS, k=22)) + (f",class{n % 4}" if labelled else "") for n in range(5000)]
    for number in range(first, first + files):
        text = "\n".join(rng.choices(lines, k=kilobytes * 10))
        if labelled:
            (folder / f"{number}.csv").write_text(f"text,label\n{text}")
        else:
            (folder / f"{number}.txt").write_text(text)
    return folder


def prepare(model: Path, variables: dict[str, str]) -> tuple[cache.PreparedInput, int]:
    """Also returns how many files were tokenised."""
    settings = Settings()
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(cache, "write_shard", wraps=cache.write_shard) as write,
    ):
        data = cache.prepare_input("data", make_task("mlm", model, settings), Vocabulary(model), settings)
    return data, write.call_count


@contextlib.contextmanager
def few_open_files() -> Iterator[None]:
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def many_files(folder: Path, model: Path) -> bool:
    """The same amount of text either way. The time to open each file is included."""
    datasets, seconds = {}, {}
    for files in (100, 1000):
        corpus = write_corpus(folder / f"files-{files}", files, 20_000 // files)
        shards = prepare(model, {"RANKYARD_INPUT_DATA": str(corpus)})[0].shards
        datasets[files], seconds[files] = PackedDataset(shards, Vocabulary(model), Settings()), list[float]()
    rng = np.random.default_rng(0)
    with few_open_files():
        for _ in range(3000):
            for files, dataset in datasets.items():
                rows, start = rng.integers(len(dataset), size=32), time.perf_counter()
                dataset.examples(rows, seed=0)
                seconds[files].append(time.perf_counter() - start)
    few, many = (1000 * statistics.mean(each) for each in seconds.values())
    figures = f"{many:.2f} ms a batch, against {few:.2f} ms with 100, ratio {many / few:.2f}, target {MOST_SLOWDOWN}"
    return outcome(f"1,000 files, with {OPEN_FILES} open at most", figures, many / few <= MOST_SLOWDOWN)


def one_more_file(where: str, corpus: Path, prepare_all: Callable[[], int]) -> bool:
    seconds, counts = [], []
    for first, files in ((0, 50), (50, 1)):
        write_corpus(corpus, files, 200, first=first)
        start = time.perf_counter()
        counts.append(prepare_all())
        seconds.append(time.perf_counter() - start)
    figures = f"{counts[1]} tokenised in {seconds[1]:.2f} s, after {counts[0]} in {seconds[0]:.2f} s"
    return outcome(f"One more file, {where}", figures, counts == [50, 1])


def submit(*flags: str | Path) -> tuple[float, str]:
    return timed(RANKYARD, "train", "--stack=dev", "--detach", *flags)


def prepare_as_a_node(bucket: S3Store, corpus: Path, model: Path) -> int:
    """Submit, and do the node's part here: stage, tokenise and store."""
    before = bucket.list("runs/").keys()
    submit("--task=mlm", "--data", corpus, "--model", model)
    (record,) = (name for name in bucket.list("runs/").keys() - before if name.endswith("/run.json"))
    digests = json.loads(bucket.read(record) or b"")["digests"]
    spec = Spec.from_json(bucket.read(f"blobs/{digests['spec']}") or b"")
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        inputs = StagedInputs(spec, 0, corpus.with_name(spec.run_id), Log())
        inputs.fetch()
    tokenised = prepare(model, inputs.variables)[1]
    inputs.uploaders[0].upload()
    return tokenised


def submit_again(task: str, corpus: Path, model: Path) -> bool:
    flags = (f"--task={task}", "--data", corpus, "--model", model)
    time.sleep(2)  # The hash of a file that has only just been written is not kept.
    first = submit(*flags)[0]
    again = [submit(*flags, f"--learning-rate={n + 1}e-5")[0] for n in range(ROUNDS)]
    sizes = [path.stat().st_size for path in corpus.iterdir()]
    what = f"Submitting again, {task}, {sum(sizes) / 1e6:.3g} MB in {len(sizes):,} file(s)"
    figures = f"{spread(again)}, after {first:.1f} s the first time, target {MOST_SECONDS} s"
    return outcome(what, figures, statistics.median(again) <= MOST_SECONDS)


class SlowAws:
    """A full queue and a bucket, whose every call takes CALL_SECONDS and, unlike the emulator's, no CPU."""

    def __init__(self) -> None:
        self.waiting, self.deleted, self.emptied = list(range(MESSAGES)), list[str](), threading.Event()
        self._body = json.dumps({"inputs": " ".join(WORDS * 4)})

    def get_queue_attributes(self, **_: Any) -> Any:
        return {"Attributes": {"VisibilityTimeout": "600"}}

    def receive_message(self, MaxNumberOfMessages: int, **_: Any) -> Any:
        time.sleep(CALL_SECONDS)
        taken, self.waiting = self.waiting[:MaxNumberOfMessages], self.waiting[MaxNumberOfMessages:]
        return {"Messages": [{"MessageId": str(n), "ReceiptHandle": str(n), "Body": self._body} for n in taken]}

    def put_object(self, **_: Any) -> None:
        time.sleep(CALL_SECONDS)

    def delete_message(self, ReceiptHandle: str, **_: Any) -> None:
        time.sleep(CALL_SECONDS)
        self.deleted.append(ReceiptHandle)
        if len(self.deleted) == MESSAGES:
            self.emptied.set()


def drain(model: Any, **limits: int) -> tuple[float, float]:
    """Messages a second, and the share of the time in which the model worked."""
    aws, busy, predict = SlowAws(), [], model.predict

    def timed_predict(*arguments: Any) -> Any:
        start = time.perf_counter()
        answers = predict(*arguments)
        busy.append(time.perf_counter() - start)
        return answers

    with (
        mock.patch("boto3.client", return_value=aws),
        mock.patch.dict(vars(worker), limits),
        mock.patch.object(model, "predict", timed_predict),
        contextlib.closing(Batcher(model)) as batcher,
    ):
        start = time.perf_counter()
        worker.Worker(batcher, "queue", "s3://results").run(aws.emptied)
        seconds = time.perf_counter() - start
    return MESSAGES / seconds, sum(busy) / seconds


def queue_worker(folder: Path) -> bool:
    """Beside itself with room for only ten messages, when it receives, answers and stores by turns."""
    size = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4}
    model = load(str(make_tiny_model(folder / "classifier", labels=["a", "b"], **size)))
    rounds = [(*drain(model), *drain(model, _MAX_IN_HAND=10)) for _ in range(3)]
    rate, busy, rate_by_turns, busy_by_turns = map(statistics.median, zip(*rounds, strict=True))
    figures = (
        f"{rate:.0f} messages/s with the model {busy:.0%} busy, against {rate_by_turns:.0f} and {busy_by_turns:.0%} "
        f"by turns, ratio {rate / rate_by_turns:.2f}, target {LEAST_BUSY:.0%} busy"
    )
    return outcome(f"Queue worker, {1000 * CALL_SECONDS:.0f} ms a call", figures, busy >= LEAST_BUSY)


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="rankyard-bench-") as name:
        folder = Path(name)
        keep_from_aws(folder)
        from tests.support.account import make_stack
        from tests.support.rig import running_emulator

        transformers.logging.disable_progress_bar()
        model = make_tiny_model(folder / "model")
        here, there = folder / "here", folder / "there"
        met = [many_files(folder, model), queue_worker(folder)]
        met.append(one_more_file("here", here, lambda: prepare(model, {"RANKYARD_INPUT_DATA": str(here)})[1]))
        with running_emulator() as emulator:
            bucket = S3Store(f"s3://{make_stack().bucket}")
            emulator.set_faults(runnable="UNDETERMINED")  # Jobs stay queued.
            met.append(one_more_file("on a stack", there, lambda: prepare_as_a_node(bucket, there, model)))
            met.append(submit_again("classify", write_corpus(folder / "rows", 1, 10_000, labelled=True), model))
            met.append(submit_again("mlm", write_corpus(folder / "small", 1, 100), model))
            met.append(submit_again("mlm", write_corpus(folder / "large", 1000, 200), model))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
