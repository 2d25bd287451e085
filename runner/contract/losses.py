"""The warnings about files that were lost, which outlast the attempt that lost them."""

from collections.abc import Sequence

from .attempts import Attempt
from .failures import lost_files


def earlier_losses(earlier: Sequence[Attempt]) -> list[str]:
    """A program does not write again what it wrote before its checkpoint, so a retry may not make up for a loss."""
    losses = []
    for attempt in earlier:
        warnings = [warning for warning in attempt.warnings if warning.startswith("Node ")]  # Files not stored.
        if attempt.launched and not attempt.ended:  # On Batch, nobody completes a lost main node's record.
            warnings.append(lost_files(0))
        losses += [
            f"In attempt {attempt.attempt}: {warning} A later attempt may have written that again."
            for warning in warnings
        ]
    return losses
