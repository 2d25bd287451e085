"""Where the service's model is, and whether it is there, before tasks are started that would only fail to load it."""

import functools
import re

import pulumi
import pulumi_aws as aws
from huggingface_hub import get_hf_file_metadata, hf_hub_url

from ...runner.contract.control.retention import RUN_ID
from ...runner.outputs import NO_MODEL, ServiceVersion
from ..config.errors import SettingsError
from ..look_ups import once, reason_of

DEFAULT_MODEL = "google-bert/bert-base-uncased"
_DEFAULT_REVISION = "86b5e0934494bd15c9632b12f734a8a67f723594"
RUN_MODEL = rf"{RUN_ID}(/model|/checkpoints/step-\d+)?/?"


def model_address(model: str, bucket: str) -> str:
    """Turn a run's id, perhaps with a checkpoint after it, into its s3:// address. Anything else is left as it is."""
    return f"s3://{bucket}/runs/{model}" if re.fullmatch(RUN_MODEL, model) else model


def is_on_hub(model: str | None) -> bool:
    return model not in (None, NO_MODEL) and not model_address(model or "", "").startswith("s3://")


def pinned_revision(model: str, deployed: ServiceVersion | None, key: str, *, has_token: bool) -> str:
    """The commit of a model on the hub: the one that is named, else the one that is deployed, else today's."""
    name, _, revision = model.partition("@")
    if revision:
        return revision
    if deployed and deployed.model == name and deployed.model_revision:
        return deployed.model_revision
    if name == DEFAULT_MODEL:
        return _DEFAULT_REVISION
    try:
        return _todays_revision(name, has_token)
    except Exception as error:  # The hub lets out those of its HTTP library, which differ by release.
        raise SettingsError(
            f"{key}.model is {name}, but the hub did not say which commit that is ({type(error).__name__}). Check the "
            f"name, or write it as {name}@COMMIT. A private model is deployed with `rankyard service deploy {name}`."
        ) from None


@functools.cache
def _todays_revision(name: str, has_token: bool) -> str:
    """It asks as the tasks will, so without the user's own token unless they have one too."""
    commit = get_hf_file_metadata(hf_hub_url(name, "config.json"), token=None if has_token else False).commit_hash
    assert commit
    return commit


def model_problems(model: str, key: str, bucket: str | None, opts: pulumi.InvokeOptions | None = None) -> list[str]:
    """`bucket` is the stack's, or None if that is yet to be made. A name on the hub is checked when it is pinned."""
    address = model_address(model, bucket or "")
    if not address.startswith("s3://"):
        return []
    if model.startswith("s3://"):
        missing = f"{key}.model is {model}, but there is no config.json there. Name a model's folder or a run's."
    else:
        missing = f"{key}.model is {model}, but this stack has no such run with a model. See `rankyard jobs`."
        if not bucket:
            return [missing]
    its_bucket, _, prefix = address.removeprefix("s3://").rstrip("/").partition("/")
    keys = [f"{prefix}/{name}".lstrip("/") for name in ("config.json", "model/config.json")]
    try:
        if any(
            each in (once(aws.s3.get_objects)(bucket=its_bucket, prefix=each, opts=opts).keys or []) for each in keys
        ):
            return []
    except Exception as error:  # A failed look-up has no narrower type.
        if "NoSuchBucket" not in str(error):  # The tasks' role may still read it.
            pulumi.log.warn(f"{key}.model could not be checked: {reason_of(error)}")
            return []
    return [missing]
