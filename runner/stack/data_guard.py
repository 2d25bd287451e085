"""Refuses an update that would lose data, going by Pulumi's state and its preview.

The program has its own guard, for plain `pulumi up`. This one also sees what that cannot: a stack that release 0.1
deployed, another region or name, and edits to the program.
"""

from collections.abc import Collection, Sequence

from ..errors import RankyardError
from .changes import Change
from .state import DATA_KINDS, State, store_of


def refuse_to_lose(
    changes: Sequence[Change],
    state: State,
    *,
    delete_data: bool,
    leave_behind: Collection[str],
    in_use: Collection[str],
) -> None:
    """The last three come from the new configuration. `in_use` are the stores that it names as existing."""
    lost = []
    for change in changes:
        if change.kind not in DATA_KINDS or change.operation not in ("delete", "keep", "replace"):
            continue
        if delete_data or (resource := state.ours(change.urn)) is None:
            continue
        store = f"the {store_of(resource)}"
        if not resource.get("retainOnDelete"):
            lost.append(f"delete {store}")
        elif state.names_with(resource).isdisjoint([*leave_behind, *in_use]):
            lost.append(f"leave behind {store}")
    if lost:
        raise RankyardError(
            f"This change would {' and '.join(lost)}, so nothing was changed. If the stack was last deployed by an "
            "earlier release, run `up` once without the edit. To keep a bucket, repository or queue that would be "
            "deleted, first deploy its name with existing: true. To go on without what would be left behind, add its "
            "name to leaveBehind. To let data be deleted, set deleteData: true."
        )
