"""Reads the assignments in a properties file or a shell script, and runs nothing."""

import re
from dataclasses import dataclass

_ASSIGNMENT = re.compile(r"\s*(?:(?:export|readonly|declare(?: -\w+)?)\s+)?([A-Za-z_]\w*)\s*=(.*)")
_PIECE = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|((?:\\.|\$\{[^}]*\}|[^\s'";\\])+)""")
_EXPANSION = re.compile(r"\\(.)|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?::?[-=]([^}$`]*))?\}|([$`])")
_OPENS = re.compile(r"(?:^|[;&|]|\b(?:then|do|else)\s)\s*(?:if|case|for|while|until)\s|(?:^|[\s)])\{(?:\s|$)")
_CLOSES = re.compile(r"(?:^|;)\s*(?:fi|esac|done|\})(?![\w=])")
_GUARDED = re.compile(r"(?:&&|\|\||;|\)|\bthen|\belse|\bdo)\s*(?:export\s+)?([A-Za-z_]\w*)=")


@dataclass(frozen=True)
class Unknown:
    """A value that only running the script would give."""

    reason: str


Values = dict[str, str | Unknown]


class _Unresolved(Exception):
    pass


def read_assignments(text: str) -> Values:
    values: Values = {}
    depth, pending = 0, ""
    for number, part in enumerate(text.splitlines(), 1):
        line, pending = pending + part, ""
        if line.lstrip().startswith("#"):
            continue
        if line.endswith("\\"):
            pending = line[:-1]
            continue
        conditional = Unknown(f"line {number} sets it under a condition")
        if found := _ASSIGNMENT.fullmatch(line):
            name, value = found[1], _value(found[2], values, number)
            # Scripts often add a registry's last slash under a condition, which changes nothing here.
            if depth == 0:
                values[name] = value
            elif value not in (values.get(name), f"{values.get(name)}/") and not isinstance(values.get(name), Unknown):
                values[name] = conditional
        bare = re.sub(r"""'[^']*'|"(?:\\.|[^"\\])*"|\$\([^)]*\)|\s#.*""", "", line)
        for name in _GUARDED.findall(bare):
            values[name] = Unknown(f"line {number} sets it after another command")
        depth = max(0, depth + len(_OPENS.findall(bare)) - len(_CLOSES.findall(bare)))
    return values


def _value(text: str, values: Values, number: int) -> str | Unknown:
    text, position, word = "" if re.match(r"\s+#", text) else text.strip(), 0, ""
    try:
        while piece := _PIECE.match(text, position):
            word += piece[1] if piece[1] is not None else _expand(piece[2] or piece[3] or "", values)
            position = piece.end()
    except _Unresolved as error:
        return Unknown(f"line {number} {error}")
    if not re.fullmatch(r"\s*(;.*|#.*)?", text[position:]):
        return Unknown(f"line {number} is more than one word")
    return word


def _expand(text: str, values: Values) -> str:
    def replace(found: re.Match[str]) -> str:
        if found[1]:
            return found[1]
        if found[5]:
            raise _Unresolved("needs a shell to work it out")
        name, default = found[2] or found[3], found[4]
        value = values.get(name, default)
        if value is None:
            raise _Unresolved(f"uses ${name}, which the file does not set")
        if isinstance(value, Unknown):
            raise _Unresolved(f"uses ${name}, and {value.reason}")
        if len(text) + len(value) > 4096:
            raise _Unresolved("makes a value of over 4,096 characters")
        return value or default or ""

    return _EXPANSION.sub(replace, text)
