"""From a tag for each word to entities, in any usual scheme: IOB, IOE, BIOES, BILOU, BMES, or bare types."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

OUTSIDE = "O"
UNTYPED = "ENTITY"  # The type of tags that are only B and I.
_STARTS, _ENDS = "BS", "ES"
_MARKS = dict(zip("BIESMLUW", "BIESIESS", strict=True))
_MARK, _GAP = "(?P<mark>[BIESMLUW])", "[-_.:/|+ ]"
_MARKED = [re.compile(form, re.IGNORECASE) for form in (f"{_MARK}{_GAP}(?P<type>.+)", f"(?P<type>.+){_GAP}{_MARK}")]
_JOINED = re.compile(f"{_MARK}(?P<type>.+)")
_SPELLED_OUT = re.compile(rf"(?:^|{_GAP})(?:begin|start|inside|middle|single)(?:$|{_GAP})|^\w{_GAP}", re.IGNORECASE)
_NO_WORDS = {"[CLS]", "[SEP]", "[PAD]", "PAD", "<pad>", "<s>", "</s>", "X"}  # Some models have these among their tags.


class Entity(NamedTuple):
    type: str
    start: int  # Its first word.
    end: int  # The word after its last.


class UnknownScheme(ValueError):
    """Its argument is a tag that does not fit the others."""


def standard_tags(tags: Collection[str], *, of_model: bool = False) -> dict[str, str]:
    """Each tag as O, as B-, I-, E- or S- and its type, or as a bare type. It takes them all to tell their scheme."""
    inside = [tag for tag in tags if tag not in (OUTSIDE, "o")]
    marked = [tag for tag in inside if not (of_model and tag in _NO_WORDS)]
    for form in (*_MARKED, _JOINED):
        found = [each for tag in marked if (each := form.fullmatch(tag))]
        if len(found) == len(marked) and _are_marks(found, is_joined=form is _JOINED):
            typed = {each[0]: f"{_MARKS[each['mark'].upper()]}-{each['type']}" for each in found}
            return dict.fromkeys(tags, OUTSIDE) | typed
    if set(marked) <= _MARKS.keys() and set(marked) & {"B", "I"}:
        return dict.fromkeys(tags, OUTSIDE) | {tag: f"{_MARKS[tag]}-{UNTYPED}" for tag in marked}
    if any(_has_mark(tag) for tag in marked):
        usual = max(_MARKED, key=lambda form: sum(bool(form.fullmatch(tag)) for tag in marked))
        raise UnknownScheme(next((tag for tag in marked if not usual.fullmatch(tag)), marked[0]))
    return dict.fromkeys(tags, OUTSIDE) | {tag: tag for tag in inside}


def _are_marks(found: Sequence[re.Match[str]], *, is_joined: bool) -> bool:
    """The first letters of LOC and MISC are none, and nor is that of e-mail."""
    types = {mark: {each["type"] for each in found if each["mark"].upper() == mark} for mark in "BI"}
    if is_joined:
        return bool(types["B"] & types["I"])
    return bool(types["B"] | types["I"]) or all(each["mark"].isupper() for each in found)


def _has_mark(tag: str) -> bool:
    found = [each["mark"] for form in _MARKED if (each := form.fullmatch(tag))]
    return (
        bool({"B", "I"} & set(found))
        or bool(_SPELLED_OUT.search(tag) and not tag[0].islower())
        or tag[:2] in ("b-", "i-")
    )


def split_tag(tag: str) -> tuple[str, str]:
    """A standard tag's mark, which is empty in O and in a bare type, and its type."""
    if len(tag) > 2 and tag[0] in "BIES" and tag[1] == "-":
        return tag[0], tag[2:]
    return "", tag


def find_entities(tags: Sequence[str]) -> list[Entity]:
    """As in the CoNLL evaluation, an entity also starts at an I- tag that continues none."""
    entities: list[Entity] = []
    is_open = False
    for n, tag in enumerate(tags):
        prefix, kind = split_tag(tag)
        if tag == OUTSIDE:
            is_open = False
            continue
        if is_open and entities[-1].type == kind and not (prefix and prefix in _STARTS):
            entities[-1] = entities[-1]._replace(end=n + 1)
        else:
            entities.append(Entity(kind, n, n + 1))
        is_open = not (prefix and prefix in _ENDS)
    return entities


def as_iob2(tags: Sequence[str]) -> list[str]:
    """The same entities, each as a B- tag and then I- tags. Bare types stay as they are."""
    converted = list(tags)
    for kind, start, end in find_entities(tags):
        if split_tag(tags[start])[0]:
            converted[start:end] = [f"B-{kind}", *[f"I-{kind}"] * (end - start - 1)]
    return converted


def as_bioes(tags: Sequence[str]) -> list[str]:
    """From IOB2."""
    converted = list(tags)
    for kind, start, end in find_entities(tags):
        if split_tag(tags[start])[0]:
            converted[end - 1] = f"{'S' if end - start == 1 else 'E'}-{kind}"
    return converted
