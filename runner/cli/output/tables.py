"""Tables for a terminal."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines, with each column as wide as its widest cell. A line break in a cell would make a row of its own."""
    cells = [[" ".join(cell.splitlines()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def show_dollars(dollars: float | None) -> str:
    return "unknown" if dollars is None else f"${dollars:,.2f}"
