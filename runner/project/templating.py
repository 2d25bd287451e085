"""Fills in the files of a new project."""

import re
from pathlib import Path
from typing import Any

import jinja2
import yaml

from ..base.terminal import printable

SCHEMA_FILE = "rankyard-job.schema.json"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.jinja").render(values)


def render_job_file(job: dict[str, Any], dropped: list[str]) -> str:
    def setting(key: str, example: Any = None) -> str:
        """The key as YAML, or a commented example of it."""
        flow = None if key == "command" else False  # None puts a list of scalars on one line.
        text = yaml.safe_dump({key: job.get(key, example)}, default_flow_style=flow, sort_keys=False, width=2**30)
        text = text.rstrip("\n")
        if key == "image":
            text = text.replace("image: '@image'", 'image: "@image"')
        return text if key in job else re.sub(r"(?m)^", "# ", text)

    comments = [" ".join(printable(line).split()) for line in dropped]
    return render("train.yaml", schema=SCHEMA_FILE, setting=setting, dropped=comments)
