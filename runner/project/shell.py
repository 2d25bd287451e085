"""Reads the assignments in a properties file or a shell script, and runs nothing."""

import re
from dataclasses import dataclass

_ASSIGNMENT = re.compile(r"\s*(?:(?:export|readonly|declare(?: -\w+)?)\s+)?([A-Za-z_]\w*)\s*=(.*)")
# A piece of a word: in single quotes, in double quotes, or bare.
_PIECE = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|((?:\\.|\$\{[^}]*\}|[^\s'";\\])+)""")
# An escaped character, $NAME, ${NAME} with perhaps a default, or any other use of $ or `.
_EXPANSION = re.compile(r"\\(.)|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?::?[-=]([^}$`]*))?\}|([$`])")
# The start and the end of a block: a condition, a loop or a function.
_OPENS = re.compile(r"(?:^|[;&|]|\b(?:then|do|else)\s)\s*(?:if|case|for|while|until)\s|(?:^|[\s)])\{(?:\s|$)")
_CLOSES = re.compile(r"(?:^|;)\s*(?:fi|esac|done|\})(?![\w=])")
# An assignment that follows another command on its line.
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
    depth = 0  # Of blocks.
    continued = ""  # Earlier lines that ended in a backslash.
    for number, part in enumerate(text.splitlines(), 1):
        line = continued + part
        continued = ""
        if line.lstrip().startswith("#"):
            continue
        if line.endswith("\\"):
            continued = line[:-1]
            continue
        if found := _ASSIGNMENT.fullmatch(line):
            name = found[1]
            value = _value(found[2], values, number)
            previous = values.get(name)
            # Scripts often add a registry's last slash under a condition, which changes nothing here.
            is_unchanged = value in (previous, f"{previous}/")
            if depth == 0:
                values[name] = value
            elif not is_unchanged and not isinstance(previous, Unknown):
                values[name] = Unknown(f"line {number} sets it under a condition")
        bare = re.sub(r"""'[^']*'|"(?:\\.|[^"\\])*"|\$\([^)]*\)|\s#.*""", "", line)
        for name in _GUARDED.findall(bare):
            values[name] = Unknown(f"line {number} sets it after another command")
        depth = max(0, depth + len(_OPENS.findall(bare)) - len(_CLOSES.findall(bare)))
    return values


def _value(text: str, values: Values, number: int) -> str | Unknown:
    """Evaluate what follows an equals sign, given the `values` so far."""
    if re.match(r"\s+#", text):
        return ""
    text = text.strip()
    position = 0
    word = ""
    try:
        while piece := _PIECE.match(text, position):
            single_quoted, double_quoted, bare = piece.groups()
            if single_quoted is not None:
                word += single_quoted
            else:
                word += _expand(double_quoted or bare or "", values)
            position = piece.end()
    except _Unresolved as error:
        return Unknown(f"line {number} {error}")
    if not re.fullmatch(r"\s*(;.*|#.*)?", text[position:]):
        return Unknown(f"line {number} is more than one word")
    return word


def _expand(text: str, values: Values) -> str:
    def replace(found: re.Match[str]) -> str:
        escaped, bare_name, braced_name, default, other = found.groups()
        if escaped:
            return escaped
        if other:
            raise _Unresolved("needs a shell to work it out")
        name = bare_name or braced_name
        value = values.get(name, default)
        if value is None:
            raise _Unresolved(f"uses ${name}, which the file does not set")
        if isinstance(value, Unknown):
            raise _Unresolved(f"uses ${name}, and {value.reason}")
        if len(text) + len(value) > 4096:
            raise _Unresolved("makes a value of over 4,096 characters")
        return value or default or ""

    return _EXPANSION.sub(replace, text)
