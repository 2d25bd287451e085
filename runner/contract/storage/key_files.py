"""The one rule for which files hold credentials. None of them is uploaded, from this machine or from a node."""

import os
import re

# With all that they hold, wherever they are.
_FOLDERS = r"\.(ssh|aws|gnupg|kube|azure|oci|kaggle|password-store)|\.config/(gcloud|gh|rclone)"
_FILES = (
    r"\.env(rc|\.[^/]*)?|[^/]*\.(env|p12|pfx|ppk|jks)|id_(rsa|dsa|ecdsa|ed25519)(_sk)?"
    r"|[._]netrc|\.(git-credentials|pypirc|npmrc|pgpass|s3cfg|boto|vault-token)|kaggle\.json"
    r"|\.docker/config\.json|\.pulumi/credentials\.json|\.?huggingface/(token|stored_tokens)"
    r"|([^/]*_)?accessKeys\.csv|rootkey\.csv"  # As AWS's console names a new key.
)
_BY_NAME = re.compile(rf"/(?:(?:{_FOLDERS})(?:/|\Z)|(?:{_FILES})\Z)")
# These names are also those of certificates and of data, so the content decides. The last is how Google names a key.
_BY_CONTENT = re.compile(
    r"(?i).*\.(pem|key|p8|asc)|[^.]*(key|id_|credential|service.?account)[^.]*(\.json|\.txt)?|.*-[0-9a-f]{12}\.json"
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")
_LARGEST_KEY_BYTES = 32 << 10


def is_key_file(path: str | os.PathLike[str]) -> bool:
    """Whether a file or a folder, given by its absolute path, holds credentials or is a link to one that does.

    So does whatever is hidden at the top of the home folder, as every tool keeps its login there under its own name.
    """
    return _is_key_file(os.fspath(path)) or (os.path.islink(path) and _is_key_file(os.path.realpath(path)))


def _is_key_file(path: str) -> bool:
    folder, name = os.path.split(path)
    if _BY_NAME.search(path):
        return True
    if name.startswith(".") and os.path.realpath(folder) == os.path.realpath(os.path.expanduser("~")):
        return True
    return bool(_BY_CONTENT.fullmatch(name)) and _holds_private_key(path)


def _holds_private_key(path: str) -> bool:
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_KEY_BYTES:
            return False
        with open(path, "rb") as file:
            return bool(_PRIVATE_KEY.search(file.read()))
    except OSError:  # Nor can it be sent.
        return False
