"""What the trainer stored: its command line, and prepared data."""

from collections.abc import Sequence
from typing import Any


def was_read_by_other_rules(arguments: Sequence[str]) -> bool:
    """Release 0.1 read files in its own way, and so did 0.2 for the runs and models of 0.1."""
    return "--model-layout={}" in arguments or not any(each.startswith("--optimizer=") for each in arguments)


def upgrade_arguments(arguments: Sequence[str]) -> list[str]:
    """Release 0.1 knew no splits, and took any label for a class. Of two values for a flag, the later one counts."""
    if not was_read_by_other_rules(arguments):
        return list(arguments)
    kept = [each for each in arguments if each != "--model-layout={}"]
    return ["--split=all", *kept, *(["--labels-as-written=true"] if "--task=classify" in kept else [])]


def upgrade_reading(values: dict[str, Any]) -> dict[str, Any]:
    """How a source of prepared data was read."""
    return {key: value for key, value in values.items() if key != "unused_label_names"}
