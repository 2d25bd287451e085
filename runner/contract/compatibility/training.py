"""What the trainer stored: its command line."""

from collections.abc import Sequence


def was_read_by_other_rules(arguments: Sequence[str]) -> bool:
    """Release 0.1 read files in its own way, and so did 0.2 for the runs and models of 0.1."""
    return "--model-layout={}" in arguments or not any(each.startswith("--optimizer=") for each in arguments)


def upgrade_arguments(arguments: Sequence[str]) -> list[str]:
    """Of two values for a flag, the later one counts."""
    kept = [each for each in arguments if each != "--model-layout={}"]
    if was_read_by_other_rules(arguments):  # Release 0.1 knew no splits, and took any label for a class.
        kept = ["--split=all", *kept, *(["--labels-as-written=true"] if "--task=classify" in kept else [])]
    if not any(each.startswith("--class-weights=") for each in kept):  # Before 0.3. A resume must keep its rows.
        seed = next((each.partition("=")[2] for each in kept if each.startswith("--seed=")), "0")
        kept += [f"--split-seed={seed}"] if any(each.startswith("--eval-split=") for each in kept) else []
        kept += ["--tokenizer-words=true"] if "--task=tag" in kept else []
    return kept
