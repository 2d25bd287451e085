"""The warnings with which an attempt ends, about the files of all its nodes."""

from collections.abc import Collection

from ...contract.job.spec import Spec
from ...contract.run.index import Index, read_index
from ...contract.storage.stores import Store
from ...contract.text import some_of


def unmatched_artifacts(spec: Spec, matched: Collection[str]) -> list[str]:
    if not (unmatched := [artifact for artifact in spec.artifacts if artifact not in matched]):
        return []
    return [
        f"The program wrote no new file that matches the artifact {some_of(unmatched)}. "
        "Check the path, which starts in the source folder."
    ]


def settle_files(spec: Spec, store: Store) -> list[str]:
    """Once every node has stored its files: delete the copies that were not needed, and say what might mislead."""
    index, warnings = read_index(store) or Index(), []
    duplicates = set(index.duplicates())
    store.delete_many(sorted(duplicates))
    files = {name: file for name, file in index.files.items() if name not in duplicates}
    if copies := {name: file.copy_of for name, file in files.items() if file.copy_of}:
        warnings.append(
            f"Several nodes wrote {some_of(set(map(str, copies.values())))}, with different contents. The others' are "
            f"kept as {some_of(copies.keys())}. Write it from one rank, or put $RANK in its name."
        )
    departed = [name for name, file in sorted(files.items()) if file.node >= spec.nodes]
    if departed and not spec.built_in:  # Our own programs count on such files.
        warnings.append(
            f"The run now has {spec.nodes} node(s), and these files are as nodes that have left wrote them: "
            f"{some_of(departed)}. If the other nodes did that work again, do not count them twice."
        )
    return warnings
