"""The trainer tells the launcher where each rank's time goes, while it trains."""

import json
import time
from types import SimpleNamespace

import torch

from rankyard.runner.bert.loop.checkpoints import TrainState
from rankyard.runner.bert.loop.metrics import MetricsLogger
from rankyard.runner.contract.metrics.rank_times import rank_time


def test_a_rank_that_prints_nothing_still_reports_its_times(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKYARD_TIMES", str(tmp_path / "times"))
    world = SimpleNamespace(rank=1, device=torch.device("cpu"), log=lambda line: None)
    metrics = MetricsLogger(world, tmp_path, TrainState(), total_steps=10, may_overflow=False)
    metrics.start_step()
    time.sleep(0.02)
    metrics.end_phase("data")
    metrics.end_step(1, 1e-3, torch.tensor([1.0, 1, 1, 0, 0]), torch.tensor(1.0))
    assert rank_time(json.loads((tmp_path / "times").read_text())).data_seconds >= 0.02
