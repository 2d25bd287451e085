"""Chooses an input's data files by their names alone, so that a node can choose before it downloads anything."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ...errors import RankyardError

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "devel", "development", "eval", "testa"), "validation"),
    **dict.fromkeys(("test", "testing", "testb"), "test"),
}
_STAND_INS = {"validation": "test", "test": "validation"}
_HIDDEN = re.compile(r"(^|/)(\.|_[^/]*$|(__MACOSX|__pycache__|_temporary|_delta_log|_spark_metadata)/)")
_SET_ASIDE = re.compile(r"(^|/)_")
_COMPRESSION = re.compile(r"\.(gz|bz2|xz|zstd?)$", re.IGNORECASE)
_SHARD = re.compile(r"\d+-of-\d+(-[0-9a-f]+)?|\b(part|shard)\b|\d+")
_JOINED_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[a-z])(?=(?:set|data)(?![a-z]))")  # TrainData, testset.
_TEXT_ENDINGS = ("", "txt", "text", "md")
_TABLE_ENDINGS = ("csv", "tsv", "tab", "jsonl", "ndjson", "json", "parquet", "pq", "arrow", "feather", "xlsx")
_NOT_DATA = {
    "it is documentation": re.compile(
        r"(readme([-_.]\w+)?|licen[cs]e|copying|changelog|citation)(\.(md|txt|rst|cff))?"
    ),
    "it describes the data": re.compile(r"(dataset_infos?|dataset_dict|state|dataset-metadata)\.json|.*\.ya?ml"),
    "it is a program": re.compile(r".*\.(py|pyc|sh|ipynb)"),
    "it is a tool's working file": re.compile(r"cache-\w+\.arrow|~\$.*|thumbs\.db|desktop\.ini|.*\.(lock|crc|feat)"),
    "it is a picture": re.compile(r".*\.(png|jpe?g|gif|svg)"),
    "it is a form for answers": re.compile(r"sample_?submission\.csv"),
}
_LABEL_LIST = re.compile(r"(labels?|classes|tags|categories|(label|class)_(names|list))\.txt|(id2label|label2id)\.json")
_QRELS = re.compile(r"((?:.*/)?)qrels/([^/.]+)\.(?:tsv|jsonl)(?:\.\w+)?")
_UNLABELLED = ("unsup", "unlabeled", "unlabelled")


@dataclass(frozen=True)
class FileChoice:
    """A source is what is prepared and cached as one: a file, the folder of one label, or a BEIR folder."""

    sources: dict[str, list[str]]  # Each source's files. All are in the order of the files' names.
    passed_over: dict[str, str]  # The reason for each file.

    @property
    def files(self) -> list[str]:
        return [name for names in self.sources.values() for name in names]


def is_hidden(name: str) -> bool:
    """Such as .git/ and _SUCCESS, which other tools leave beside data."""
    return bool(_HIDDEN.search(name))


def choose_files(names: Iterable[str], *, task: str, split: str, single: bool = False) -> FileChoice:
    """Decide which of an input's files are read.

    Args:
        names: The files' paths within the input, with forward slashes.
        task: What they are read for. Only "classify" and "predict" know a folder for each label.
        split: "train", "validation" or "test"; or "all", for every file that is not hidden.
        single: The input is one named file, which is taken whatever its name.

    Raises:
        RankyardError: The wanted split is missing among several, or every file is passed over.
    """
    if single:
        return FileChoice({name: [name] for name in names}, {})
    visible = sorted(name for name in names if not is_hidden(name))
    passed_over = {} if split == "all" else _not_data(visible)
    files = [name for name in visible if name not in passed_over]
    if beir := _beir_sources(files, task, split):
        used = {name for names in beir.values() for name in names}
        return FileChoice(beir, passed_over | {name: "this job does not need it" for name in files if name not in used})
    label_folders = _label_folders(files) if task in ("classify", "predict") else set()
    for name in files:  # As _old/ is, unless it is a label's, as _other/ may be.
        if _SET_ASIDE.search(_folder(_folder(name)) if _folder(name) in label_folders else name):
            passed_over[name] = "its folder's name starts with _"
    files = [name for name in files if name not in passed_over]
    if split != "all":
        passed_over.update(_other_splits(files, split, label_folders))
        if task == "classify":
            passed_over.update(_without_label([name for name in files if name not in passed_over], label_folders))
    sources: dict[str, list[str]] = {}
    for name in files:
        if name not in passed_over:
            sources.setdefault(_folder(name) if _folder(name) in label_folders else name, []).append(name)
    if passed_over and not sources:
        examples = "; ".join(f"{name}: {reason}" for name, reason in list(passed_over.items())[:3])
        raise RankyardError(f"None of the files is data ({examples}). Name the file to read, or give --split all.")
    return FileChoice(sources, dict(sorted(passed_over.items())))


def _beir_sources(names: list[str], task: str, split: str) -> dict[str, list[str]]:
    """Each is named after its judgements, and has the corpus, the queries and those. Empty for any other folder."""
    stems = {_stem(name): name for name in names if _ending(name) in _TABLE_ENDINGS}
    found = [each for each in map(_QRELS.fullmatch, names) if each]
    found = [each for each in found if {f"{each[1]}corpus", f"{each[1]}queries"} <= stems.keys()]
    if not found or task in ("predict", "mlm"):
        return {stems[f"{each[1]}corpus"]: [stems[f"{each[1]}corpus"]] for each in found}
    if task not in ("embed", "rerank"):
        raise RankyardError("The data is a BEIR folder, which is for search. Use --task embed or --task rerank.")
    splits = {each[0]: _SPLITS.get(each[2].lower(), each[2]) for each in found}
    taken = split if split in splits.values() else _STAND_INS.get(split)
    chosen = [each for each in found if split == "all" or splits[each[0]] == taken]
    if not chosen:
        raise RankyardError(f"qrels/ has {' and '.join(splits.values())}, but no {split}. Choose with --split.")
    return {each[0]: [stems[f"{each[1]}corpus"], stems[f"{each[1]}queries"], each[0]] for each in chosen}


def _folder(name: str) -> str:
    return name.rpartition("/")[0]


def _base(name: str) -> str:
    return _COMPRESSION.sub("", name.rpartition("/")[2].lower())


def _ending(name: str) -> str:
    _, dot, ending = _base(name).rpartition(".")
    return ending if dot else ""


def _stem(name: str) -> str:
    """The path without its ending, and without that of its compression."""
    plain = _COMPRESSION.sub("", name)
    return plain.rpartition(".")[0] if _ending(name) else plain


def twins(names: Iterable[str]) -> dict[str, str]:
    """For each file that has another's name with a later ending, that other. Data often comes in two formats."""
    endings = (*_TABLE_ENDINGS, "txt")
    known = sorted((name for name in names if _ending(name) in endings), key=lambda name: endings.index(_ending(name)))
    originals: dict[str, str] = {}
    return {name: original for name in known if (original := originals.setdefault(_stem(name), name)) != name}


def _not_data(names: list[str]) -> dict[str, str]:
    has_rows = any(_ending(name) not in _TEXT_ENDINGS or _base(name) == "train.txt" for name in names)
    reasons = {}
    for name in names:
        base = _base(name)
        for reason, pattern in _NOT_DATA.items():
            if pattern.fullmatch(base):
                reasons[name] = reason
        if has_rows and _LABEL_LIST.fullmatch(base):
            reasons[name] = "it is a list of labels"
    return reasons


def _label_folders(names: list[str]) -> set[str]:
    """Folders side by side that hold text files and nothing else."""
    folders = {_folder(name) for name in names}
    mixed = {_folder(name) for name in names if _ending(name) not in _TEXT_ENDINGS}
    for folder in folders:
        while folder:
            folder = _folder(folder)
            mixed.add(folder)
    siblings = defaultdict(list)
    for folder in folders - mixed - {""}:
        siblings[_folder(folder)].append(folder)
    found = set()
    for group in siblings.values():
        # One of them may be a label such as "train" or "dev", but two are splits.
        splits = {mark[0] for folder in group if (mark := _split_word(_base(folder)))}
        if len(group) > 1 and len(splits) < 2:
            found.update(group)
    return found


def _without_label(names: list[str], label_folders: set[str]) -> dict[str, str]:
    """The notes and unlabelled texts that lie beside the labels' folders."""
    inside = [name for name in names if _folder(name) in label_folders]
    if len(inside) < 3 * len({_folder(name) for name in inside}):  # So few files may as well be tables.
        return {}
    parents = {_folder(_folder(name)) for name in inside}
    reasons = {name: "its folder holds texts with no label" for name in inside if _base(_folder(name)) in _UNLABELLED}
    for name in names:
        if _folder(name) in parents and _ending(name) in _TEXT_ENDINGS:
            reasons[name] = "it is in no label's folder"
    return reasons


def _split_word(part: str) -> tuple[str, str] | None:
    """The split that a file's or folder's name mentions, and the other words of that name."""
    spaced = _JOINED_WORDS.sub(" ", part).lower().replace("_", "-")
    words = re.findall(r"[^\W_]+", _SHARD.sub(" ", spaced))
    for n, word in enumerate(words):
        if word in _SPLITS:
            return _SPLITS[word], " ".join(words[:n] + words[n + 1 :])
    return None


def _mentions(names: list[str], label_folders: set[str]) -> dict[str, list[tuple[str, str]]]:
    """For each file, what `_split_word` finds along its path."""
    paths = {name: name.split("/") for name in names}
    shared = 0  # Folders that hold every file tell none from another.
    while all(len(path) > shared + 1 and path[shared] == paths[names[0]][shared] for path in paths.values()):
        shared += 1
    mentions = {}
    for name, path in paths.items():
        parts = path[shared:-1]
        if _folder(name) in label_folders:  # Neither the label nor the text's own name says anything of splits.
            parts = parts[:-1]
        elif _ending(name) in _SPLITS:
            parts.append(_base(name))
        elif _ending(name) != "md":
            parts.append(_stem(path[-1]))
        mentions[name] = [mention for mention in map(_split_word, parts) if mention]
    return mentions


def _splits_of(names: list[str], label_folders: set[str]) -> dict[str, str]:
    """The split of each file whose path shows one.

    A name with other words in it may be about trains or tests. It counts if it comes again for another split, as
    wiki.train and wiki.test do. Failing that, it counts only for a split that has no other files: beside a train
    split, as dev_matched does, or where every file's name mentions a split.
    """
    mentions = _mentions(names, label_folders)
    splits_by_rest = defaultdict(set)
    for name in names:
        for split, rest in mentions[name]:
            splits_by_rest[rest].add(split)
    found: dict[str, str] = {}
    for name in names:
        for split, rest in mentions[name]:
            if not rest or len(splits_by_rest[rest]) > 1:
                found.setdefault(name, split)
    present = set(found.values())
    if "train" in present or all(mentions.values()):
        for name in names:
            for split, _ in mentions[name]:
                if split not in present:
                    found.setdefault(name, split)
    return found


def _other_splits(names: list[str], wanted: str, label_folders: set[str]) -> dict[str, str]:
    splits = _splits_of(names, label_folders) if names else {}
    present = set(splits.values())
    unmarked = [name for name in names if name not in splits]
    texts = [name for name in unmarked if _ending(name) not in _TABLE_ENDINGS]
    has_train_and_more = "train" in present and len(present) > 1
    if len(texts) > len(splits) * (3 if has_train_and_more else 1):  # A corpus, with a text that is called "test".
        return {}
    if len(present) == 1 and "train" not in present and unmarked:  # As in reviews.csv and test.csv.
        splits.update(dict.fromkeys(unmarked, "train"))
        present.add("train")
    if len(present) < 2:
        return {}
    taken = wanted if wanted in present else _STAND_INS.get(wanted)
    if taken not in present:
        raise RankyardError(
            f"The files are split into {' and '.join(sorted(present))}, with none for {wanted}. "
            "Choose with --split, or name the files to read."
        )
    reasons = {}
    for name in names:
        if name not in splits:
            reasons[name] = f"it is not named as part of the {taken} split"
        elif splits[name] != taken:
            reasons[name] = f"it is in the {splits[name]} split"
    return reasons
