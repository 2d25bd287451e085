"""Downloads a model from the Hugging Face hub, for the client and for the server."""

from pathlib import Path
from typing import Any

from ..errors import RankyardError
from .model_files import SMALL_FILES, WEIGHT_FILES


def download_model(name: str, *, weights: bool = True) -> tuple[Path, list[str]]:
    """The model's folder in the hub's cache, and the names of the files in it that rankyard uses.

    The name may end in @ and a commit.
    """
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

    class LateBar(tqdm):
        """A model that is in the cache shows none."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options, delay=2)  # type: ignore[no-untyped-call]

    repository, _, revision = name.partition("@")
    for kind in WEIGHT_FILES if weights else [()]:
        options: dict[str, Any] = {"revision": revision or None, "allow_patterns": [*SMALL_FILES, *kind]}
        try:
            snapshot = Path(snapshot_download(repository, tqdm_class=LateBar, **options))
        except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError, errors.HFValidationError) as error:
            raise RankyardError(
                f"--model is {name}, but that is no folder or run, and the hub did not give it "
                f"({type(error).__name__}). Check the name and your network; a private model needs `hf auth login`."
            ) from None
        except Exception as error:  # The hub lets out those of its HTTP library and of Xet, which differ by release.
            raise RankyardError(
                f"The download of {name} from the hub failed ({type(error).__name__}: {error}). Try again."
            ) from None
        if found := [path.name for pattern in kind for path in snapshot.glob(pattern)]:
            break
    return snapshot, [*found, *(file for file in SMALL_FILES if (snapshot / file).is_file())]
