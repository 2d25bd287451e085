"""Refuses an update or a destroy that would lose data, going by Pulumi's state and its preview.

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


def require_delete_data_deployed(state: State, stack: str, *, delete_data: bool) -> None:
    """Pulumi destroys by its state and never reads the setting, so the two must agree."""
    surprising = state.data(kept=delete_data)  # Kept although it should be deleted, or the reverse.
    if delete_data:  # Or the stack of a program that does not pass the setting on to these could never be destroyed.
        surprising = [store for store in surprising if store.kind not in ("repository", "queue")]
    if surprising:
        raise RankyardError(
            f"deleteData is {str(delete_data).lower()}, but that has not been deployed, so a destroy would "
            f"{'keep' if delete_data else 'delete'} the {surprising[0]}. Run `rankyard stack up {stack}` first."
        )
