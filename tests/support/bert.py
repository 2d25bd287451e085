"""Runs the trainer's ranks without the launcher, and makes small data for them."""

import csv
import json
import multiprocessing
import os
import random
import sys
from pathlib import Path
from unittest import mock

import pytest

from rankyard.runner.bert.input_names import MODELS, as_inputs
from rankyard.runner.contract.system.ports import reserve_port
from tests.support.tiny_model import make_tiny_model

TOPICS = {"animal": "cat dog bird fish", "colour": "red green blue", "money": "card money bank"}
FILLER = ["the", "a", "and", "of", "to", "in", "is", "it", "was", "on", "my", "very", "big", "small"]


def labelled_rows(count, seed=0):
    """Sentences of different lengths whose topic is plain from one word. They are sorted by label."""
    rng, rows = random.Random(seed), []
    for n in range(count):
        label = sorted(TOPICS)[n * len(TOPICS) // count]
        words = [*rng.choices(FILLER, k=rng.randint(1, 12)), rng.choice(TOPICS[label].split())]
        rows.append((" ".join(words), label))
    return rows


def write_csv(path, rows, header=("text", "label")):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_text(path, lines):
    Path(path).write_text("".join(text + "\n" for text, _ in labelled_rows(lines)))
    return path


class RunFolder:
    def __init__(self, path):
        self.path = Path(path)

    def lines(self, name):
        return [json.loads(line) for line in (self.path / name).read_text().splitlines()]

    @property
    def summary(self):
        return json.loads((self.path / "summary.json").read_text())

    @property
    def figures(self):
        """The evaluation without its tables."""
        return {name: value for name, value in self.summary["eval"].items() if not isinstance(value, dict)}

    @property
    def losses(self):
        return [line["loss"] for line in self.lines("metrics.jsonl") if "loss" in line]

    def weights(self, folder="model"):
        from safetensors.torch import load_file

        return load_file(self.path / folder / "model.safetensors")


def _split_options(folder, options):
    """Splits the options into the launcher's variables and the trainer's settings."""
    from rankyard.runner.bert.settings import Settings

    variables = {"RANKYARD_RUN_DIR": folder, "RANKYARD_CHECKPOINT": options.pop("checkpoint", None)}
    inputs = as_inputs({role: options.pop(role, None) for role in ("data", "eval_data", *MODELS)})
    options["has_retriever"] = "retriever" in inputs
    variables |= {f"RANKYARD_INPUT_{name.upper()}": place for name, place in inputs.items()}
    return {name: str(value) for name, value in variables.items() if value}, Settings(**options)


def run_here(action, folder, world=None, **options):
    """One rank in this process. Errors are raised."""
    import importlib
    import signal

    import torch

    from rankyard.runner.bert.world import World

    variables, settings = _split_options(folder, options)
    program = getattr(importlib.import_module(f"rankyard.runner.bert.{action}"), action)
    torch.set_num_threads(1)  # Beside other tests, a tiny model's threads would mostly wait for each other.
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with mock.patch.dict(os.environ, variables):
            if action == "prepare":
                assert program(settings) == 0
            else:
                assert program(settings, world or World.init()) == 0
    finally:
        signal.signal(signal.SIGTERM, handler)
    return RunFolder(folder)


def run_with_defaults(action, folder, model, **given):
    """With those of the model, as the client fills them in."""
    from rankyard.runner.bert.model_defaults import with_models_defaults
    from rankyard.runner.bert.model_files import folder_reader
    from rankyard.runner.bert.settings import Settings

    inputs = {role: given.pop(role, None) for role in ("data", "eval_data", *MODELS)} | {"model": model}
    return run_here(
        action, folder, **inputs, **vars(with_models_defaults(action, Settings(**given), given, folder_reader(model)))
    )


def _rank(variables, arguments):
    import torch

    from rankyard.runner.bert.__main__ import main

    os.environ.update(variables)
    torch.set_num_threads(1)
    sys.exit(main(*arguments))


def forks():
    """Makes real processes quickly, from one that has imported torch and transformers already."""
    context = multiprocessing.get_context("forkserver")
    of_transformers = ("bert.modeling_bert", "bert.tokenization_bert", "auto.tokenization_auto", "auto.modeling_auto")
    ours = ("rankyard.runner.bert.train", "rankyard.runner.bert.predict")
    context.set_forkserver_preload(
        [*(f"transformers.models.{name}" for name in of_transformers), "torch._dynamo", *ours]
    )
    return context


def start_ranks(action, folder, ranks, **options):
    context = forks()
    variables, settings = _split_options(folder, options)
    variables |= {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(reserve_port())}
    variables |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    arguments = [action, *settings.arguments()]
    processes = [
        context.Process(target=_rank, args=(os.environ | variables | {"RANK": str(rank)}, arguments), daemon=True)
        for rank in range(ranks)
    ]
    for process in processes:
        process.start()
    return processes


def exit_codes(processes):
    try:
        for process in processes:
            process.join(240)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            process.kill()


def run_ranks(action, folder, ranks, **options):
    assert exit_codes(start_ranks(action, folder, ranks, **options)) == [0] * ranks
    return RunFolder(folder)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_text(tmp_path_factory.mktemp("corpus") / "corpus.txt", 120)


@pytest.fixture(scope="session")
def topics(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("topics") / "topics.csv", labelled_rows(60))


@pytest.fixture
def on_cpu(monkeypatch):
    """Hides any GPU, from this process and from those that it starts."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
