"""Strikes secrets out of text, in the forms in which programs print them."""

import json
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator

_MARK = "***"
_SHORTEST_PART = 4  # A shorter piece of a secret, such as "1", is also in most lines that have nothing to do with it.
_SHORTEST_TOKEN = 16
_JSON_TOKEN = re.compile(r'"(?P<text>(?:[^"\\]|\\.)*)"(?P<is_key>\s*:)?|(?P<number>-?\d[\d.eE+-]*)')
_SETTING = re.compile(r"""(?:export )?[\w.-]+\s*[=:]\s*["']?(.+?)["']?""")
_LOGIN = re.compile(r"://([^/\s:]*)(?::([^/\s]*))?@")


class Redactor:
    def __init__(self) -> None:
        self._anywhere: list[str] = []  # Longest first, as one may hold another.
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
        if alone:
            choices = "|".join(alone)
            self._alone.append(re.compile(rf"""(?<![^"'\n])(?:{choices})(?![^"'\n])"""))

    def redact(self, text: str) -> str:
        for secret in self._anywhere:
            text = text.replace(secret, _MARK)
        for pattern in self._alone:
            text = pattern.sub(_MARK, text)
        return text

    def safe_length(self, text: str) -> int:
        """How much of an unfinished line can be redacted now. The rest may be the start of a secret."""
        end = len(text)
        for secret in self._anywhere:
            starts = range(max(len(text) - len(secret) + 1, 0), end)
            end = next((at for at in starts if text[at] == secret[0] and secret.startswith(text[at:])), end)
        for secret in self._anywhere:  # Nor may the cut fall inside a whole one.
            at = text.find(secret, max(end - len(secret) + 1, 0))
            if 0 <= at < end:
                end = at
        return end


def passwords_in(text: str) -> list[str]:
    """Those of the addresses in a text. A long name of a user is taken for a token."""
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
    if len(lines) > 1:
        values = [found[1] for found in map(_SETTING.fullmatch, lines) if found]
        yield from (part for part in lines + values if re.search(r"\w", part))


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text, strict=False), dict | list)
    except (ValueError, RecursionError):
        return False


def _spellings(part: str) -> set[str]:
    """As it is, and as JSON, Python's repr and a URL escape it."""
    quoted = (json.dumps(part), json.dumps(part, ensure_ascii=False), repr(part))
    return {part, urllib.parse.quote(part, safe="", errors="replace"), *(text[1:-1] for text in quoted)}
