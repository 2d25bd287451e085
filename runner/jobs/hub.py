"""An input of the form hf://ORG/MODEL. It is fetched to this machine, as nodes may have no route to the hub."""

import hashlib
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from ..base.folders import cache_folder
from ..contract.storage.files import replacing, scan
from ..contract.storage.listings import WILDCARD
from ..errors import RankyardError

_ADDRESS = re.compile(r"hf://(datasets/)?([^/@]+(?:/[^/@]+)?)(?:@([^/]+))?(?:/(.*))?")
# A model's repository often holds its weights in many formats. The first of these kinds that it has is enough.
_WEIGHTS = (["*.safetensors"], ["*.bin", "*.pt", "*.pth"], ["*.msgpack", "*.h5", "*.keras", "*.gguf", "*.onnx"])
_CONVERSIONS = ["*.ot", "*.tflite", "*.mlmodel", "coreml/*", "openvino/*", "onnx/*", "original/*"]


def fetch_from_hub(name: str, address: str) -> str:
    """Its path on this machine, which holds the commit's id."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

    if not (parts := _ADDRESS.fullmatch(address.rstrip("/"))):
        raise RankyardError(f"Input {name} is {address}. Write it like hf://ORG/MODEL or hf://ORG/MODEL@REVISION/FILE.")
    is_dataset, repository, revision, within = parts.groups()

    def download(allowed: list[str] | None, ignored: list[str] | None) -> tuple[Path, list[str]]:
        try:
            snapshot = Path(
                snapshot_download(
                    repository,
                    repo_type="dataset" if is_dataset else None,
                    revision=revision,
                    allow_patterns=allowed,
                    ignore_patterns=ignored,
                )
            )
        except Exception as error:  # The hub lets out those of its HTTP library and of Xet, which differ by release.
            raise RankyardError(
                f"Input {name} is {address}, but the hub did not give it ({type(error).__name__}). "
                "Check the name and your network; a private one needs `hf auth login`."
            ) from None
        return snapshot, list(
            filter_repo_objects(scan(snapshot).files, allow_patterns=allowed, ignore_patterns=ignored)
        )

    if within or is_dataset:
        snapshot, files = download([within, f"{within}/*"] if within else None, None)
    else:
        snapshot, files = download(None, [*_CONVERSIONS, *(pattern for kind in _WEIGHTS for pattern in kind)])
        files += next(filter(None, (download(kind, _CONVERSIONS)[1] for kind in _WEIGHTS)), [])
    if not files:
        raise RankyardError(f"Input {name} is {address}, but the hub has no such file there. Check the path.")
    chosen = hashlib.sha256("\0".join(sorted(files)).encode()).hexdigest()[:8]
    folder = cache_folder() / "hub" / repository.replace("/", "--") / f"{snapshot.name}-{chosen}"
    link_files(snapshot, files, folder)
    return str(folder / within if within and not WILDCARD.search(within) else folder)


def link_files(snapshot: Path, files: Iterable[str], folder: Path) -> None:
    """The hub's cache is made of links, which lead nowhere inside a container, and may hold much else."""
    for file in files:
        if not (folder / file).exists():
            with replacing(folder / file) as draft:
                try:
                    draft.hardlink_to((snapshot / file).resolve())
                except OSError:  # The two caches are on different disks.
                    shutil.copyfile(snapshot / file, draft)
