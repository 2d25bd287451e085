"""Sizes and durations, as people write and read them."""

import math
import re

MIB = 1024**2
GIB = 1024**3
LONGEST_SECONDS = 10**12  # Room for the row of nines that people write for "never".
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_mebibytes(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(i?)B?", text.strip(), re.IGNORECASE)
    if not match:
        raise ValueError("a size needs a unit, K, M, G or T, with an optional i. Write it like 16Gi or 512Mi")
    unit: int = (1024 if match[3] else 1000) ** ("KMGT".index(match[2].upper()) + 1)
    if (size := float(match[1]) * unit) > 1024**5:
        raise ValueError("a size is at most 1024Ti. Write a smaller one")
    return math.ceil(int(size) / MIB)


def parse_seconds(text: str) -> int:
    part = r"(\d+(?:\.\d+)?) ?([dhms]) ?"
    if text.strip().isdecimal():
        seconds = float(text)
    elif re.fullmatch(f"(?:{part})+", text.strip()):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))
    else:
        raise ValueError("a duration is seconds, or numbers with d, h, m or s. Write it like 90s or 1h30m")
    if seconds > LONGEST_SECONDS:
        raise ValueError(f"a duration is at most {LONGEST_SECONDS:,} seconds. Write a shorter one")
    return round(seconds)


def show_seconds(seconds: float) -> str:
    """The two largest units, such as 1h30m."""
    parts, rest = [], round(seconds)
    for unit, length in _SECONDS.items():
        count, rest = divmod(rest, length)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts[:2]) or "0s"
