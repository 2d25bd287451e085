"""examples/two_phases.py, on this machine."""

import runpy
import sys

import pytest
import safetensors.torch

from rankyard.runner.api import open_run
from rankyard.runner.bert_jobs.resuming import settings_of
from tests.support.rig import ROOT
from tests.support.tiny_model import make_tiny_model

pytestmark = pytest.mark.slow

SCRIPT = ROOT / "examples" / "two_phases.py"


@pytest.fixture
def two_phases(tmp_path, monkeypatch):
    def run(positions, *flags):
        model = make_tiny_model(tmp_path / "tiny", max_position_embeddings=positions)
        (model / "model.safetensors").unlink()  # Pretraining needs only the shape and the tokenizer.
        files = ["--data", ROOT / "examples" / "demo.txt", "--model", model, "--output", tmp_path / "out"]
        monkeypatch.setattr(sys, "argv", [str(word) for word in (SCRIPT, *files, *flags)])
        runpy.run_path(str(SCRIPT))

    return run


def test_the_second_phase_trains_the_firsts_model_on_longer_rows(two_phases, tmp_path):
    # At so low a rate the second phase leaves the weights that it was given.
    two_phases(512, "--steps", 4, 1, "--batch-sizes", 4, 2, "--learning-rates", 0.1, 1e-9)
    folders = [tmp_path / "out" / name for name in ("phase-1", "phase-2")]
    for folder, length in zip(folders, (128, 512), strict=True):
        settings = settings_of(open_run(folder))
        assert (settings.max_length, settings.optimizer, settings.whole_word_masking) == (length, "lamb", True)
    first, second = (safetensors.torch.load_file(each / "model" / "model.safetensors") for each in folders)
    assert first["cls.predictions.bias"].abs().max() > 0.01  # It starts at 0.
    assert all(second[name].allclose(first[name], atol=1e-6) for name in first)


def test_a_model_too_short_for_the_second_phase_is_refused_before_the_first(two_phases, tmp_path):
    with pytest.raises(SystemExit, match="512"):
        two_phases(130)
    assert not (tmp_path / "out").exists()
