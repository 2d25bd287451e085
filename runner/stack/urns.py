"""Reads a resource's URN, which is urn:pulumi:STACK::PROJECT::PARENT_TYPE$TYPE::NAME with any number of parents."""

from dataclasses import dataclass

_OURS = "rankyard:index:"


@dataclass(frozen=True)
class Urn:
    parents: tuple[str, ...]  # Their types, outermost first.
    type: str
    name: str

    @classmethod
    def parse(cls, urn: str) -> "Urn":
        _, _, types, name = urn.split("::", 3)  # A name may hold :: too.
        *parents, own = types.split("$")
        return cls(tuple(parents), own, name)

    @property
    def components(self) -> set[str]:
        """The kinds of rankyard's components that it is in, such as Storage. Those may be in the user's own."""
        return {parent.removeprefix(_OURS) for parent in self.parents if parent.startswith(_OURS)}


def is_ours(urn: str) -> bool:
    """Whether the resource is in one of rankyard's components, and not one that the user has added to the program."""
    return bool(Urn.parse(urn).components)
