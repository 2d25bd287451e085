"""Writes a model as ONNX, beside the files that its own library needs, and measures how well the two agree."""

import logging
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor

from ..errors import RankyardError
from .data.examples import pad
from .model.loading import load_trained
from .model_files import SMALL_FILES
from .predictor import Predictor, open_predictor
from .reading.files import find_sources
from .reading.report import Reading
from .reading.rows import read_rows
from .tasks.embed import Embed
from .tasks.task import Question

ONNX_FILE = "onnx/model.onnx"  # Where sentence-transformers, Optimum and text-embeddings-inference look.
_MOST_ROWS, _ROWS_IN_PASS = 256, 8
_LARGEST_ERROR = 1e-3  # In fp32, as a share of the largest output.
_SAMPLES = (
    "Where is my card?",
    "The ferry to Oslo left ten minutes late, and Mara Holt missed her train.",
    "Fresh bread is sold from seven in the morning; the rye is usually gone by nine.",
    "I was charged twice for one order and would like the second payment back, please.",
)


class _Graph(torch.nn.Module):
    def __init__(self, model: Any, task: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self._task, self._names = model, task, names

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        output = self.model(**dict(zip(self._names, inputs, strict=True)), return_dict=True)
        if not isinstance(self._task, Embed):
            return (output.logits,)
        return output.last_hidden_state, self._task.pooled(output.last_hidden_state, inputs[1] > 0)


@contextmanager
def _quietly() -> Iterator[None]:
    """The libraries talk of their own insides. What matters is measured."""
    transformers.logging.disable_progress_bar()
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


@_quietly()
def export_model(
    folder: Path, output: Path, task_name: str | None, precision: str, data: Path | None
) -> dict[str, Any]:
    """Returns the figures of agreement. `output` appears only if all went well."""
    given = {"model_task": task_name, "precision": "fp32"}
    predictor = open_predictor(folder, torch.device("cpu"), given, print, max_sequences=_ROWS_IN_PASS)
    task, passes = predictor.task, _passes(predictor, _questions(predictor, data))
    model = load_trained(folder, task.name, task.settings).model  # The predictor's own may have been changed for speed.
    graph = _Graph(model, task, list(passes[0])).eval()
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".") as scratch:
        (file := Path(scratch, "model", ONNX_FILE)).parent.mkdir(parents=True)
        _write(graph, passes[0], file, ["last_hidden_state", "sentence_embedding"] if not task.head else ["logits"])
        if (figures := _agreement(graph, file, passes))["largest_error"] > _LARGEST_ERROR:
            raise RankyardError(f"In ONNX this {type(model).__name__} gives other answers, so nothing is written.")
        if precision == "int8":
            _quantize(file)
            figures = _agreement(graph, file, passes)
        files = {name: (folder / name).read_bytes() for name in SMALL_FILES if (folder / name).is_file()}
        for name, content in ((task.extra_files() if not task.head else {}) | files).items():
            Path(scratch, "model", name).parent.mkdir(exist_ok=True)
            Path(scratch, "model", name).write_bytes(content)
        shutil.copytree(Path(scratch, "model"), output, dirs_exist_ok=True)
    return {"task": task.name, "precision": precision, "max_length": predictor.max_length} | figures


def _questions(predictor: Predictor, data: Path | None) -> list[Question]:
    if not data:
        texts = [*_SAMPLES, " ".join(_SAMPLES * 10)]
        takes_pairs = predictor.task.name in ("regress", "rerank")
        return [Question(_SAMPLES[0], text) if takes_pairs else Question(text) for text in texts]
    sources, _ = find_sources(data, task="predict", split="test")
    rows = (row for source in sources for row in read_rows(source, predictor.task.settings, Reading()))
    if not (questions := [Question(row.text, row.pair) for row in islice(rows, _MOST_ROWS) if not row.is_empty]):
        raise RankyardError(f"--data is {data}, but that has no rows with a text. Check the path.")
    return questions


def _passes(predictor: Predictor, questions: list[Question]) -> list[dict[str, NDArray[np.int64]]]:
    sequences, passes = [each for row in predictor.encode(questions) for each in row.sequences], []
    if len(sequences) < 2:  # The exporter would take a size of 1 for a fixed one.
        sequences *= 2
    for start in range(0, len(sequences), _ROWS_IN_PASS):
        padded = pad(sequences[start : start + _ROWS_IN_PASS], predictor.vocabulary, predictor.max_length, 1)
        mask = np.arange(padded.input_ids.shape[1]) < padded.lengths[:, None]
        passes.append({"input_ids": padded.input_ids, "attention_mask": mask.astype(np.int64)})
        if predictor.vocabulary.sends_types:
            passes[-1]["token_type_ids"] = mask * (0 if padded.token_type_ids is None else padded.token_type_ids)
    # Also one row with no padding, so that a graph which only fits the first pass's shape is found out.
    length = int(passes[0]["attention_mask"][0].sum())
    return [*passes, {name: values[:1, :length] for name, values in passes[0].items()}]


def _write(graph: _Graph, inputs: dict[str, NDArray[np.int64]], file: Path, outputs: list[str]) -> None:
    options: dict[str, Any] = {"input_names": list(inputs), "output_names": outputs, "verbose": False}
    shapes = ([{0: "batch_size", 1: "sequence_length"} for _ in inputs],)
    try:
        program = torch.onnx.export(
            graph, (list(map(torch.tensor, inputs.values())),), dynamic_shapes=shapes, **options
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RankyardError(f"torch cannot export this {type(graph.model).__name__}: {cause:.300}") from None
    assert program
    program.save(file)


def _quantize(file: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(file)
    del model.graph.value_info[:]  # The quantiser turns some weights round, and then trips over their old shapes.
    shutil.rmtree(file.parent)
    file.parent.mkdir()
    # Weights of 7 bits do not overflow on a CPU without VNNI.
    quantize_dynamic(model, file, per_channel=True, reduce_range=True, op_types_to_quantize=["MatMul", "Gather"])


@torch.no_grad()
def _agreement(graph: _Graph, file: Path, passes: list[dict[str, NDArray[np.int64]]]) -> dict[str, Any]:
    """Of the last output, which for a model that tags or fills masks counts at each token."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session, errors, cosines, are_same, largest = onnxruntime.InferenceSession(file), [], [], [], 0.0
    for inputs in passes:
        wanted = graph(list(map(torch.tensor, inputs.values())))[-1]
        found = torch.from_numpy(session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})[-1])
        if wanted.ndim == 3:
            wanted, found = (each[torch.tensor(inputs["attention_mask"] > 0)] for each in (wanted, found))
        errors.append(float((found - wanted).abs().max().nan_to_num(torch.inf)))
        largest = max(largest, float(wanted.abs().max()))
        cosines += torch.cosine_similarity(found, wanted).tolist()
        are_same += (found.argmax(1) == wanted.argmax(1)).tolist()
    figures = {"texts": sum(len(each["input_ids"]) for each in passes[:-1]), "largest_error": max(errors) / largest}
    if not graph._task.head:
        return figures | {"lowest_cosine": min(cosines)}
    return figures | ({"same_label": float(np.mean(are_same))} if wanted.shape[1] > 1 else {})
