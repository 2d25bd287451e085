"""rankyard init."""

from pathlib import Path
from typing import Annotated

import typer

from ..flags import options

_FROM = "Convert aws-do-docker's config.properties or .env, or Oracle ADS's config.ini or train.yaml. Repeatable."


def init(
    sources: Annotated[list[Path] | None, typer.Option("--from", metavar="FILE", help=_FROM)] = None,
    base_image: Annotated[
        str | None, typer.Option("--base-image", help="The image that the Dockerfile starts from.")
    ] = None,
    extra_index_url: Annotated[
        str | None, typer.Option("--extra-index-url", help="Another package index. Its credentials are never saved.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    as_json: options.Json = False,
) -> None:
    """Start a project in this folder.

    Writes train.yaml, a Dockerfile and a small PyTorch program, which run as they are.
    """
    import dataclasses
    import json

    from ...base.terminal import printable, say
    from ...project.scaffold import initialise

    outcome = initialise(
        Path.cwd(), sources=sources or [], base_image=base_image, extra_index_url=extra_index_url, force=force
    )
    if as_json:
        print(json.dumps(dataclasses.asdict(outcome), indent=2))
        return
    lines = [f"wrote {name}" for name in outcome.written] + [f"kept your {name}" for name in outcome.kept]
    if outcome.not_carried_over:
        lines += ["Not carried over:", *(f"  {line}" for line in outcome.not_carried_over)]
    print(printable("\n".join(lines)))
    for note in outcome.notes:
        say(f"note: {note}")
    say("Next: `rankyard run` runs it here, and `rankyard run --stack NAME` on AWS.")
