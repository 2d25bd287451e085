"""Finds the data files of an input, and opens them."""

import bz2
import gzip
import io
import json
import lzma
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from ...contract.data.file_selection import choose_files, is_hidden
from ...errors import RankyardError

_FORMATS = {
    **dict.fromkeys(("", ".txt", ".text", ".md", ".raw", ".tokens"), "text"),
    **dict.fromkeys((".train", ".dev", ".val", ".valid", ".test", ".testa", ".testb"), "text"),
    **dict.fromkeys((".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes", ".bmes"), "conll"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather"), "arrow"),
    ".csv": "csv",
    ".xlsx": "xlsx",
}
_OTHER_WORKBOOKS = (".xls", ".xlsm", ".xlsb", ".ods", ".numbers")
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zst": "zstd", ".zstd": "zstd"}
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)


@dataclass(frozen=True)
class DataFile:
    path: Path
    name: str  # Relative to the input; it is what messages show.

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(Path(self.name.lower()).suffix)

    @property
    def format(self) -> str:
        name = Path(self.name.lower())
        suffix = Path(name.stem).suffix if self.compression else name.suffix
        if suffix in _OTHER_WORKBOOKS:
            raise RankyardError(
                f"{self.name} is not a kind of file that can be read. Open it, and save it as .xlsx or as CSV in UTF-8."
            )
        if suffix not in _FORMATS:
            raise RankyardError(
                f"{self.name} is not a kind of file that can be read. Data files end in .txt, .csv, .tsv, .jsonl, "
                ".json, .parquet, .arrow, .xlsx or .conll, with or without .gz, .bz2, .xz or .zst. "
                "Rename or convert it, or leave it out with a glob such as 'data/*.csv'."
            )
        return _FORMATS[suffix]

    @property
    def line_unit(self) -> str:
        """What messages call a place in this file."""
        return "row" if self.format in ("parquet", "arrow", "xlsx") else "line"

    def error_at(self, line: int, problem: str) -> RankyardError:
        return RankyardError(f"{self.name}, {self.line_unit} {line}: {problem}")

    def is_lfs_pointer(self) -> bool:
        """Whether it is what `git clone` leaves in place of a large file, on a machine without Git LFS."""
        try:
            with self.path.open("rb") as file:
                return file.read(len(_LFS_POINTER)) == _LFS_POINTER
        except OSError:
            return False  # Its reader says what is wrong.

    def open_bytes(self) -> Any:
        """A binary file of the content, decompressed."""
        match self.compression:
            case "gzip":
                return gzip.open(self.path)
            case "bzip2":
                return bz2.open(self.path)
            case "xz":
                return lzma.open(self.path)
            case "zstd":
                import pyarrow

                return pyarrow.CompressedInputStream(self.path.open("rb"), "zstd")
        return self.path.open("rb")

    @contextmanager
    def open_text(self, encoding: str | None) -> Iterator[TextIO]:
        """Lines end in \\n however they were saved. Bytes that are no text become surrogates, to be found by line."""
        try:
            with io.TextIOWrapper(self.open_bytes(), encoding or "utf-8-sig", errors="surrogateescape") as file:
                yield file
        except UnicodeError:
            raise RankyardError(f"{self.name} is not {encoding} text. Give its encoding with --encoding.") from None
        except READ_ERRORS as error:
            if self.compression and not getattr(error, "errno", None):
                problem = f"the {self.compression} data is damaged ({error}). Copy or compress it again."
            else:
                problem = f"it cannot be read ({getattr(error, 'strerror', error)}). Mend that, or leave it out."
            raise RankyardError(f"{self.name}: {problem}") from None


@dataclass(frozen=True)
class Source:
    """What is prepared and cached as one: a file, the text files in one label's folder, or a BEIR folder."""

    name: str
    files: list[DataFile]

    @property
    def is_folder(self) -> bool:
        return self.files[0].name != self.name

    @property
    def is_beir(self) -> bool:
        """Its files are then the corpus, the queries and the judgements."""
        return self.is_folder and self.files[-1].name == self.name

    @property
    def kind(self) -> str:
        """All that the names decide about the rows."""
        if self.is_folder:
            return json.dumps(["folder", self.name, [data_file.name for data_file in self.files]])
        return json.dumps([self.files[0].format, self.files[0].compression])


def find_sources(location: Path, *, task: str, split: str) -> tuple[list[Source], dict[str, str]]:
    """The sources in a file or folder, and the reason for each file that is passed over."""
    if location.is_file():
        return [Source(location.name, [DataFile(location, location.name)])], {}
    names = []
    for parent, folders, files in os.walk(location, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(f"{name}/")]
        within = Path(parent).relative_to(location)
        names += [(within / name).as_posix() for name in files]
    choice = choose_files(names, task=task, split=split)
    paths = {source: {name: location / name for name in names} for source, names in choice.sources.items()}
    return sources_at(paths), choice.passed_over


def sources_at(paths: Mapping[str, Mapping[str, str | Path]]) -> list[Source]:
    """From the path of each file, by its source's name and its own."""
    return [
        Source(source, [DataFile(Path(path), name) for name, path in files.items()]) for source, files in paths.items()
    ]
