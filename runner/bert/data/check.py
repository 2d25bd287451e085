"""Reads local files as a job would, so that a bad row is found before any machine is paid for.

Standard input is JSON: {action, settings: [...], model: FOLDER, inputs: {name: {sources, passed_over}},
known}, where `sources` has each one's files as {name: path}. The folder needs no weights. `known` has the facts of
sources that need not be read again, by input and source. Standard output is JSON too: {description, accounts,
new_facts}, where `accounts` is the summary's `data` and `eval_data`; or {error}. Progress goes to standard error.
"""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from ...errors import RankyardError
from ..input_names import by_role
from ..reading.files import Source, sources_at
from ..reading.report import Reading
from ..reading.rows import read_rows
from ..settings import Settings
from .account import accounts, describe
from .facts import InputFacts, SourceFacts, sources_that_agree
from .vocabulary import Vocabulary

_ROWS_AT_A_TIME = 64
_Inputs = dict[str, tuple[list[Source], dict[str, str]]]  # Each one's sources, and the files that are passed over.
_StoredFacts = dict[str, dict[str, Any]]  # As JSON, by input and source.


def check(request: dict[str, Any]) -> dict[str, Any]:
    settings, folder = Settings.parse(request["settings"]), Path(request["model"])
    inputs = {name: (sources_at(given["sources"]), given["passed_over"]) for name, given in request["inputs"].items()}
    new_facts: _StoredFacts = {}
    if settings.task in ("mlm", "predict"):  # These may be far too large to keep a second copy of.
        found, new_facts = _read(inputs, folder, settings, request["known"])
    else:
        found = _prepare(inputs, folder, settings, request["action"])
    return {"description": describe(found, settings.max_length), "accounts": accounts(found), "new_facts": new_facts}


def _read(
    inputs: _Inputs, folder: Path, settings: Settings, known: _StoredFacts
) -> tuple[list[InputFacts], _StoredFacts]:
    """Every input's facts, and those of the sources that had to be read."""
    task = vocabulary = None
    if settings.task == "predict" and settings.model_task:
        from ..tasks.registry import make_task  # torch takes seconds to load, and a corpus needs none of it.

        task, vocabulary = make_task(settings.model_task, folder, settings), Vocabulary(folder)

    def read(name: str, source: Source) -> SourceFacts:
        if values := known.get(name, {}).get(source.name):
            return SourceFacts.from_values(values, source.name)
        facts = SourceFacts(source.name, Reading())
        filled = (row for row in read_rows(source, settings.for_input(name), facts.reading) if not row.is_empty)
        while rows := list(islice(filled, _ROWS_AT_A_TIME)):
            if task and vocabulary:
                encoded = task.encode(vocabulary, rows, settings.max_length)
                usable = [n for n, each in enumerate(encoded) if not (each.problem and settings.skip_bad_rows)]
                facts.count([rows[n] for n in usable], [encoded[n] for n in usable], vocabulary)
        new_facts[name][source.name] = asdict(facts)
        return facts

    new_facts: _StoredFacts = {name: {} for name in inputs}
    found = {}
    for name, (sources, passed_over) in inputs.items():
        facts = [read(name, source) for source in sources]
        found[name] = InputFacts(
            name, [facts[n] for n in sources_that_agree(facts, passed_over, settings)], passed_over
        )
    return [InputFacts.joined(parts) for parts in by_role(found).values()], new_facts


def _prepare(inputs: _Inputs, folder: Path, settings: Settings, action: str) -> list[InputFacts]:
    """Into this machine's cache, so that only new files are tokenised for the next check."""
    from ..model.config import open_config
    from ..tasks.embed import require_matches
    from ..tasks.registry import make_task
    from .cache import PreparedInput, prepare_sources
    from .inputs import eval_rows, training_rows

    task, vocabulary = make_task(settings.task, folder, settings), Vocabulary(folder)
    if task.config.get("model_type") and action != "prepare" and not settings.model_def:
        open_config(folder)
    # The labels may lie in training data that is elsewhere, or in a zoo's code, which is not run here.
    if action == "train":
        knows_labels = "data" in inputs
    else:
        knows_labels = action == "evaluate" and (bool(task.known_labels) or not task.head.endswith("Classification"))
    prepared = {
        name: prepare_sources(name, sources, passed_over, task, vocabulary, settings.for_input(name))
        for name, (sources, passed_over) in inputs.items()
    }
    found, trained_on = [], None
    for role, parts in by_role(prepared).items():
        data = PreparedInput.joined(parts)
        found.append(data.facts)
        if action == "train" and role == "data":
            task.adapt_to(data.facts)
            training_rows(trained_on := data, task, vocabulary, settings)
        elif action == "mine":
            require_matches(data.facts)
        elif knows_labels:
            eval_rows(data, task, vocabulary, settings, trained_on)
    return found


if __name__ == "__main__":
    try:
        with redirect_stdout(sys.stderr):
            found = check(json.load(sys.stdin))
        print(json.dumps(found))
    except RankyardError as error:
        print(json.dumps({"error": str(error)}))
