"""On a CPU, texts of many lengths need no more memory than texts of one."""

import contextlib
import time

import httpx
import psutil
import pytest
import torch

from benchmarks.serve import started
from tests.support.bert import exit_codes, start_ranks, write_csv
from tests.support.tiny_model import make_tiny_model

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("on_cpu")]
WORDS = 500
ONE_LENGTH = ["cat " * WORDS] * WORDS
MANY_LENGTHS = ["cat " * words for words in range(1, WORDS + 1)]
# For the kernels that are kept. Without AVX-512, oneDNN does little of the work, and only training in fp32 would grow.
ALLOWED_MIB = 60 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 30


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("model"), labels=["a", "b"], max_position_embeddings=512)


def peak_mebibytes(action, model, texts, folder, precision):
    folder.mkdir()
    data = write_csv(folder / "rows.csv", [(text, "ab"[n % 2]) for n, text in enumerate(texts)])
    options = {"task": "classify", "epochs": 1} if action == "train" else {"task": "predict"}
    options |= {"batch_size": 1, "max_length": 512, "precision": precision}
    [rank] = start_ranks(action, folder / "run", 1, model=model, data=data, **options)
    peak = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        while rank.is_alive():
            peak = max(peak, psutil.Process(rank.pid).memory_info().rss)
            time.sleep(0.05)
    assert exit_codes([rank]) == [0]
    return peak / 1024**2


@pytest.mark.parametrize(("action", "precision"), [("train", "fp32"), ("train", "bf16"), ("predict", "fp32")])
def test_a_rank_does_not_grow_with_each_new_length(action, precision, model, tmp_path):
    one = peak_mebibytes(action, model, ONE_LENGTH, tmp_path / "one", precision)
    many = peak_mebibytes(action, model, MANY_LENGTHS, tmp_path / "many", precision)
    assert many - one < ALLOWED_MIB


def test_the_server_does_not_grow_with_each_new_length(model):
    with started("rankyard", model, None) as server, httpx.Client(timeout=60) as client:
        after = []
        for texts in (ONE_LENGTH[:20], MANY_LENGTHS):
            for text in texts:
                client.post(f"http://127.0.0.1:{server.port}/predict", json={"inputs": text}).raise_for_status()
            after.append(server.mebibytes())
    assert after[1] - after[0] < ALLOWED_MIB
