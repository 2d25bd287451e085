"""The answers so far. A shard holds a fixed range of the rows, so any number of ranks can go on from any others.

A small mark follows each shard. The launcher brings a mark back only if its shard is stored.
"""

import json
import math
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from ...contract.run.layout import FINISHED_SHARDS, PARQUET_SHARDS, TEXT_SHARDS
from ...contract.storage.files import DRAFT_SUFFIX, replacing
from ...errors import RankyardError
from .formats import PredictionFormat

FORMAT = 1
_USUAL_SHARDS, _FEWEST_ROWS, _MOST_ROWS = 64, 64, 8192


class Shards:
    def __init__(self, folder: Path, file_format: PredictionFormat, total: int, fingerprint: str) -> None:
        """`fingerprint` stands for the rows and the model."""
        self._folder, self._format, self._total, self._fingerprint = folder, file_format, total, fingerprint
        self.size = min(max(math.ceil(total / _USUAL_SHARDS), _FEWEST_ROWS), _MOST_ROWS)
        self.numbers = range(math.ceil(total / self.size))
        self._counts: dict[int, Counter[str]] = {}
        self._tables: dict[int, list[Any]] = {}

    def _path(self, number: int) -> Path:
        name = (
            f"{PARQUET_SHARDS}part-{number:06}.parquet" if self._format.is_parquet else f"{TEXT_SHARDS}part-{number:06}"
        )
        return self._folder / name

    def finished(self) -> dict[int, Counter[str]]:
        """Each whole shard's counts of rows."""
        found = {}
        for path in (self._folder / FINISHED_SHARDS).glob("part-*.json"):
            mark = json.loads(path.read_bytes())
            if (mark["format"], mark["fingerprint"]) != (FORMAT, self._fingerprint):
                raise RankyardError(
                    "The answers so far are for other rows or from another model. Give the same --data and --model, "
                    "or start again without --resume."
                )
            if self._format.is_parquet or self._path(mark["shard"]).exists():
                found[mark["shard"]] = Counter[str](mark["counts"])
        return found

    def add(self, number: int, content: Any, counts: Counter[str]) -> None:
        """The shard's next rows."""
        (path := self._path(number)).parent.mkdir(exist_ok=True)
        draft = path.with_suffix(DRAFT_SUFFIX)
        if self._format.is_parquet:
            self._tables.setdefault(number, []).append(content)
        else:
            with draft.open("ab" if number in self._counts else "wb") as file:
                file.write(content)
        self._counts[number] = self._counts.get(number, Counter()) + counts
        if self._counts[number]["rows"] < min(self.size, self._total - number * self.size):
            return
        if self._format.is_parquet:
            import pyarrow.parquet

            pyarrow.parquet.write_table(pyarrow.concat_tables(self._tables.pop(number)), draft)
        draft.replace(path)
        mark = {"format": FORMAT, "shard": number, "fingerprint": self._fingerprint, "counts": self._counts.pop(number)}
        (self._folder / FINISHED_SHARDS).mkdir(exist_ok=True)
        with replacing(self._folder / f"{FINISHED_SHARDS}part-{number:06}.json") as marking:
            marking.write_text(json.dumps(mark))

    def join(self) -> None:
        with replacing(self._folder / self._format.name) as draft, draft.open("wb") as file:
            file.write(self._format.header())
            for number in self.numbers:
                with self._path(number).open("rb") as part:
                    shutil.copyfileobj(part, file)

    def clear_away(self) -> None:
        for name in (FINISHED_SHARDS, TEXT_SHARDS):
            shutil.rmtree(self._folder / name, ignore_errors=True)  # Ranks that share a folder all do this.
