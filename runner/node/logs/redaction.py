"""Strikes secrets out of text, in the forms in which programs print them."""

import json
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator
from itertools import groupby

_MARK = "***"
_SHORTEST_PART = 4  # A shorter piece of a secret, such as "1", is also in most lines that have nothing to do with it.
_SHORTEST_WRAPPED = 8  # A shorter one could be spelled by the ends of two words.
_SHORTEST_TOKEN = 16
_JSON_TOKEN = re.compile(r'"(?P<text>(?:[^"\\]|\\.)*)"(?P<is_key>\s*:)?|(?P<number>-?\d[\d.eE+-]*)')
_SETTING = re.compile(r"""(?:export )?[\w.-]+\s*[=:]\s*["']?(.+?)["']?""")
_LOGIN = re.compile(r"://([^/\s:]*)(?::([^/\s]*))?@")
# As in a connection string, or the query of an address.
_CREDENTIAL = re.compile(
    r"""(?i)(?:pass|pwd|key|secret|token|sig)\w* *= *(?:"(.+?)"|'(.+?)'|\{(.+?)\}|(?=([^;\n]+))([^;&\s]+))"""
)
_LAST_WORD = re.compile(r"(?i)(?:(?:bearer|basic|token) |[\w.@-]+:(?!//))(\S+)")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{32,}=*")
_CONTROLS = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*(?:[@-~]|\Z)|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()].)|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)
# What wrapping puts inside a word: a margin, a box's edge, the quotes of a continued string, and torch's label.
_FILLER = re.compile(r"""(?m)^(?:\[[a-z]+\d+\]:)+|[\s|\u2500-\u257f'"\\]""")


class Redactor:
    def __init__(self) -> None:
        self._anywhere: list[str] = []  # Longest first, as one may hold another.
        self._wrapped: set[str] = set()  # The longer ones of those, with no filler.
        self._alone: list[re.Pattern[str]] = []  # Short pieces, between quotes or as a whole line.

    def add(self, secrets: Iterable[str]) -> None:
        anywhere, alone = set(self._anywhere), set()
        for secret in secrets:
            secret = os.fsencode(secret).decode(errors="replace").strip()  # As a rank's output is decoded.
            for part in _parts(secret):
                if part == secret or len(part) >= _SHORTEST_PART:
                    anywhere |= _spellings(part)
                else:
                    alone.add(re.escape(part))
        self._anywhere = sorted(anywhere - {""}, key=len, reverse=True)
        self._wrapped = {each for each in map(_squeezed, anywhere) if len(each) >= _SHORTEST_WRAPPED}
        if alone:
            choices = "|".join(alone)
            self._alone.append(re.compile(rf"""(?<![^"'\n])(?:{choices})(?![^"'\n])"""))

    def redact(self, text: str) -> str:
        """The text without its secrets. It keeps its lines, and any control codes that hide no secret."""
        if not self._anywhere and not self._alone:
            return text
        text = self._struck(text)
        if (plain := without_controls(text)) != text and (struck := self._struck(plain)) != plain:
            return struck
        return text

    def _struck(self, text: str) -> str:
        for secret in self._anywhere:
            text = text.replace(secret, _MARK)
        squeezed = _FILLER.sub("", text)
        found = (secret for secret in self._wrapped if secret in squeezed)
        if spans := [each.span() for secret in found for each in re.finditer(re.escape(secret), squeezed)]:
            text = _strike_spans(text, spans)
        for pattern in self._alone:
            text = pattern.sub(_MARK, text)
        return text

    def unfinished(self, text: str) -> str:
        """The start of a secret with which the text ends, with no filler. The next line may hold the rest."""
        squeezed = _squeezed(text) if self._wrapped else ""
        return squeezed[min((_start_of(secret, squeezed) for secret in self._wrapped), default=0) :]

    def safe_length(self, text: str) -> int:
        """How much of an unfinished line can be redacted now. The rest may be the start of a secret."""
        end = min((_start_of(secret, text) for secret in self._anywhere), default=len(text))
        for secret in self._anywhere:  # Nor may the cut fall inside a whole one.
            at = text.find(secret, max(end - len(secret) + 1, 0))
            if 0 <= at < end:
                end = at
        return end


class RedactedLines:
    """Redacts a stream of lines. One that ends as a secret begins is held back until the next has come."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self.held: list[str] = []
        self._released = ""  # The start of a secret that ended the last line to be released.

    def add(self, lines: list[str]) -> list[str]:
        """The lines that can be shown now."""
        if not lines:
            return []
        text = self._redactor.redact("\n".join([self._released, *self.held, *lines]))
        self._released, *ready = text.split("\n")
        self.held, wanted = [], len(self._redactor.unfinished(text))
        while wanted > 0 and ready:
            self.held.insert(0, ready.pop())
            wanted -= len(_squeezed(self.held[0]))
        if wanted <= 0:
            self._released = ""
        return ready

    def release(self) -> list[str]:
        """The held lines, when no other has followed in time. A start that is too long to be chance is struck."""
        if not self.held:
            return []
        text = "\n".join([self._released, *self.held])
        self._released, self.held = self._redactor.unfinished(text), []
        if len(self._released) >= _SHORTEST_TOKEN:
            end = len(_squeezed(text))
            text = _strike_spans(without_controls(text), [(end - len(self._released), end)])
        return text.split("\n")[1:]


def without_controls(text: str) -> str:
    return _CONTROLS.sub("", text)


def _squeezed(text: str) -> str:
    return _FILLER.sub("", without_controls(text))


def _start_of(secret: str, text: str) -> int:
    """Where the text ends with a part of the secret's start. Otherwise its length."""
    at = text.find(secret[0], max(len(text) - len(secret) + 1, 0))
    while at >= 0 and not secret.startswith(text[at:]):
        at = text.find(secret[0], at + 1)
    return at if at >= 0 else len(text)


def _strike_spans(text: str, spans: list[tuple[int, int]]) -> str:
    """The spans count only the characters that are no filler."""
    filler = {at for found in _FILLER.finditer(text) for at in range(*found.span())}
    places = [at for at in range(len(text)) if at not in filler]
    struck = {at for start, end in spans for at in places[start:end]}
    runs = groupby(range(len(text)), struck.__contains__)
    return "".join(_MARK if is_struck else "".join(text[at] for at in run) for is_struck, run in runs)


def passwords_in(text: str) -> list[str]:
    """The passwords in a text's URLs. A long user name is taken for a token."""
    logins = _LOGIN.findall(text)
    found = [password for _, password in logins] + [user for user, _ in logins if len(user) >= _SHORTEST_TOKEN]
    return [spelling for each in found if each for spelling in (each, urllib.parse.unquote(each))]


def _parts(secret: str) -> Iterator[str]:
    """The secret, and the pieces of it that a program may print by themselves. None spans lines."""
    lines = [line.strip() for line in secret.splitlines()]
    if len(lines) == 1:
        yield secret
    if _is_json(secret):
        for token in _JSON_TOKEN.finditer(secret):
            if token["number"]:
                yield token["number"]
            elif not token["is_key"] and token["text"]:
                yield token["text"]
                yield from _parts(json.loads(token[0], strict=False).strip())
        return
    yield from passwords_in(secret)
    values = [value.strip() for found in _CREDENTIAL.findall(secret) for value in found if value.strip(" =")]
    yield from (spelling for value in values for spelling in (value, urllib.parse.unquote(value)))
    if found := _LAST_WORD.fullmatch(secret):  # Of a header, or of USER:PASSWORD.
        yield found[1]
    if _BASE64.fullmatch(secret):  # In a file's name, each slash begins another folder.
        yield from (piece for piece in secret.split("/") if len(piece) >= _SHORTEST_WRAPPED)
    if len(lines) > 1:
        values = [found[1] for found in map(_SETTING.fullmatch, lines) if found]
        yield from (part for part in lines + values if re.search(r"\w", part))


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text, strict=False), dict | list)
    except (ValueError, RecursionError):
        return False


def _spellings(part: str) -> set[str]:
    """The secret as it is, and as JSON, Python's repr and a URL escape it."""
    quoted = (json.dumps(part), json.dumps(part, ensure_ascii=False), repr(part))
    return {part, urllib.parse.quote(part, safe="", errors="replace"), *(text[1:-1] for text in quoted)}
