"""Makes a task from its name."""

from pathlib import Path

from ..model_files import folder_reader
from ..settings import Settings
from .classify import Classify
from .embed import Embed
from .mlm import MaskedLM
from .multilabel import Multilabel
from .regress import Regress
from .rerank import Rerank
from .tag import Tag
from .task import Task

_CLASSES: dict[str, type[Task]] = {
    each.name: each for each in (MaskedLM, Classify, Multilabel, Regress, Tag, Embed, Rerank)
}


def make_task(name: str, model_folder: Path, settings: Settings) -> Task:
    return _CLASSES[name](folder_reader(model_folder), settings)
