"""What the stack, the client and the server agree on: the token, and the copy of a model that is deployed."""

from dataclasses import dataclass

TOKEN_VARIABLE = "RANKYARD_TOKEN"
MODELS = "models"  # The bucket's folder of copies. Jobs cannot write there, and retention does not look there.
ORIGIN = "rankyard-origin.json"  # Written last, so a copy that has it is whole.


@dataclass(frozen=True)
class Origin:
    source: str  # An s3:// prefix, a folder, or a name on the hub with its commit.
    files: dict[str, str]  # The SHA-256 of each.
    copied_by: str
    copied_at: float
    stack: str | None = None  # The PROJECT/NAME that it was promoted from.
    format: int = 1
