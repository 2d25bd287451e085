"""rankyard export."""

from pathlib import Path
from typing import Annotated

import typer

from ..flags import options

_FIGURES = {
    "largest_error": "the largest difference is {:.2g} of the largest output",
    "lowest_cosine": "the lowest cosine is {:.4f}",
    "same_label": "{:.1%} of the labels are the same",
}


def export(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A run, a checkpoint, a folder, an s3:// prefix or a hub name.")
    ],
    *,
    format: Annotated[str, typer.Option(help="onnx, which is the only one.")] = "onnx",
    precision: Annotated[str, typer.Option(help="fp32, or int8 for a smaller and faster model.")] = "fp32",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A new folder. Default: NAME-onnx.")] = None,
    data: Annotated[
        Path | None, typer.Option(exists=True, help="Compare the answers on this file's first 256 rows.")
    ] = None,
    task: Annotated[
        str | None, typer.Option(help="embed gives the vectors of any encoder. Default: the model's own task.")
    ] = None,
    where: options.StackFlags,
    as_json: options.Json = False,
) -> None:
    """Write a model as ONNX, which runs without rankyard. It says how well the two agree."""
    import contextlib
    import json
    import sys
    from importlib.util import find_spec

    from ...base.terminal import printable
    from ...errors import RankyardError, missing_extra

    if format != "onnx" or precision not in ("fp32", "int8"):
        raise RankyardError("--format must be onnx, and --precision must be fp32 or int8.")
    if not all(map(find_spec, ("torch", "transformers", "onnx", "onnxruntime", "onnxscript"))):
        raise missing_extra("onnx", "Exporting")
    from ...bert.model_files import NOTES_KEY
    from ...bert_jobs.models import name_of, resolve_model
    from ...bert_jobs.options import require_task
    from ...contract.storage.stores import S3Store
    from ...serve.sources import fetched

    if task is not None:
        require_task(task)
    found = resolve_model(model, where.target())
    if found.config.get(NOTES_KEY, {}).get("model_def"):
        raise RankyardError(f"{model} is from a model zoo. Export it with torch.onnx.export, from its own code.")
    output = output or Path(f"{name_of(found.location).rpartition('/')[2]}-onnx")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise RankyardError(f"{output} is not an empty folder, and is never overwritten. Choose another --output.")
    from ...bert.export import ONNX_FILE, export_model

    client = found.store.client if isinstance(found.store, S3Store) else None
    with fetched(found.location, client) as folder, contextlib.redirect_stdout(sys.stderr):
        figures = export_model(folder, output, task, precision, data)
    if as_json:
        print(json.dumps({"file": str(output / ONNX_FILE)} | figures, indent=2))
        return
    print(printable(f"Wrote {output / ONNX_FILE} in {precision}, for texts of up to {figures['max_length']} tokens."))
    said = ", and ".join(form.format(figures[name]) for name, form in _FIGURES.items() if name in figures)
    print(f"Beside the model itself on {figures['texts']} {'rows' if data else 'sample texts'}, {said}.")
