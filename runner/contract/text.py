"""Lists of names, as messages give them."""

from collections.abc import Collection, Sequence


def some_of(names: Collection[str], most: int = 5, separator: str = ", ") -> str:
    """The first few, and how many more there are. A byte that is not UTF-8 is spelled out."""
    ordered = names if isinstance(names, list | tuple) else sorted(names)
    first = [name.encode(errors="surrogateescape").decode(errors="backslashreplace") for name in ordered[:most]]
    rest = len(names) - len(first)
    return separator.join(first) + (f" and {rest:,} more" if rest else "")


def either(choices: Sequence[str]) -> str:
    return f"{', '.join(choices[:-1])} or {choices[-1]}"


def show_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.1f}".removesuffix(".0") + f" {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
