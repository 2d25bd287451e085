"""How a client finds the way into a node, and learns how its command ended where the terminal does not say."""

import json

from ..records import DamagedRecord, decode
from ..storage.stores import ReadOnlyStore, Store
from .layout import SHELL_EXITS

PRIVATE_PREFIX = "ry-"  # Starts the name of each node's private folder.
NO_SHELL_EXIT_CODE = 255  # As with ssh.
_MOST_EXITS = 20


def shell_script_name(attempt: int, node: int) -> str:
    """A script in the node's private folder. A node that was killed leaves its own behind, hence the attempt."""
    return f"shell-{attempt}-{node}"


def read_exits(store: ReadOnlyStore, node: int) -> dict[str, int]:
    """The exit codes of the node's last shells, by the word that each client chose."""
    try:
        return decode(dict[str, int], store.read(f"{SHELL_EXITS}/{node}.json"))
    except DamagedRecord:
        return {}


def note_exit(store: Store, node: int, session: str, code: int) -> None:
    exits = [*read_exits(store, node).items(), (session, code)]
    store.write(f"{SHELL_EXITS}/{node}.json", json.dumps(dict(exits[-_MOST_EXITS:])).encode())
