"""The warnings with which a run ends, from every node's account of its files."""

import json
from collections import defaultdict

from ...contract.job.spec import Spec
from ...contract.run.checkpoints import by_checkpoint
from ...contract.text import show_bytes, some_of
from ..cluster.link import Message
from .left_behind import CUT_SHORT

_MOST_PLACES = 8


def closing_warnings(spec: Spec, accounts: dict[int, Message], *, succeeded: bool) -> list[str]:
    """`accounts` are by node. An empty one is that of a node whose ranks never started."""
    accounts = {node: account for node, account in sorted(accounts.items()) if account}
    warnings = [*_left_behind(spec, accounts), *_overwritten(accounts)]
    matched = {artifact for account in accounts.values() for artifact in account["artifacts"]}
    if succeeded and (unmatched := [artifact for artifact in spec.artifacts if artifact not in matched]):
        warnings.append(
            f"The program wrote no new file that matches the artifact {some_of(unmatched)}. "
            "Check the path, which starts in the source folder."
        )
    return warnings


def _left_behind(spec: Spec, accounts: dict[int, Message]) -> list[str]:
    counts: dict[str, int] = defaultdict(int)
    sizes: dict[str, int] = defaultdict(int)
    for account in accounts.values():
        for place, (count, size) in account["left_behind"].items():
            counts[place] += count
            sizes[place] += size
    more = " There may be more, as the search was cut short." if sizes.pop(CUT_SHORT, None) is not None else ""
    fate = "They are gone with the nodes." if spec.on_batch else "On a stack they would be lost."

    def listed(places: list[str]) -> str:
        shown = [f"{some_of([each])} ({counts[each]:,} file(s), {show_bytes(sizes[each])})" for each in places]
        return some_of(shown, _MOST_PLACES)

    largest_first = sorted(sizes, key=lambda place: (-sizes[place], place))
    inside = [place for place in largest_first if not place.startswith("/")]
    outside = [place for place in largest_first if place.startswith("/")]
    warnings = []
    if inside:
        line = json.dumps([*spec.artifacts, *inside[:_MOST_PLACES]])
        warnings.append(
            f"These new or changed files in the source folder are not in the run's folder: {listed(inside)}. "
            f"{fate}{more} To keep them, pass --artifact, or put this line in the job file:\n  artifacts: {line}"
        )
    if outside:
        warnings.append(
            f"These new files are outside the source folder, and are not in the run's folder: {listed(outside)}. "
            f"{fate} To keep them, have the program write below $(RANKYARD_RUN_DIR)."
        )
    if more and not inside:
        warnings.append("The source folder is too large to search for new files that were not kept.")
    return warnings


def _overwritten(accounts: dict[int, Message]) -> list[str]:
    versions = defaultdict(set)
    for account in accounts.values():
        for name, digest in account["hashes"].items():
            versions[name].add(digest)
    differing = {name for name, digests in versions.items() if len(digests) > 1}
    # Any node's copy of a checkpoint's file will do.
    differing -= {name for path, names in by_checkpoint(differing).items() if path.endswith("/") for name in names}
    if not differing:
        return []
    return [
        f"Several nodes wrote {some_of(differing)}, with different contents, and only one of each is kept. "
        "Write it from one rank, or put $RANK in its name."
    ]
