"""Converts aws-do-docker's config.properties and .env."""

from .conversion import Conversion
from .shell import Unknown, Values

# The names that each setting goes by, in any case. The first that the file sets wins.
_NAMES = {"registry": ("registry",), "image": ("image_name", "image"), "tag": ("image_tag", "tag")}
_REASONS = {
    "registry_type": "an ECR registry is recognised by its address",
    "region": "pass --region, or set AWS_REGION",
    "aws_region": "pass --region, or set AWS_REGION",
}


def recognises(values: Values) -> bool:
    return any(key.lower() in names for key in values for names in _NAMES.values())


def convert(values: Values) -> Conversion:
    result = Conversion()
    keys = {setting: _key(values, names) for setting, names in _NAMES.items()}
    known: dict[str, str] = {}
    for setting, key in keys.items():
        value = values.get(key, "")
        if isinstance(value, Unknown):
            flag = "--tag" if setting == "tag" else "--registry HOST/PATH"
            result.drop(key, f"it cannot be resolved, as {value.reason}. Give it with `rankyard build {flag}`")
        elif value:
            known[setting] = value

    if "tag" in known:
        result.set_image(keys["tag"], "tag", known["tag"].removeprefix(":"))
    if "registry" in known and "image" in known:
        result.set_registry(keys["registry"], f"{known['registry'].rstrip('/')}/{known['image']}")
    if "registry" in known and "image" not in known:
        result.drop(keys["registry"], "it names no repository without an image name, so the stack's will be used")
    if "image" in known and "registry" not in result.image:
        result.drop(keys["image"], "it names no repository without a usable registry, so the stack's will be used")
    for key in values:
        if key not in keys.values():
            result.drop(key, _REASONS.get(key.lower(), "it has no equivalent"))
    return result


def _key(values: Values, names: tuple[str, ...]) -> str:
    """The file's key for a setting: the first with a value, or else the first without. Empty if there is none."""
    keys = [key for name in names for key in values if key.lower() == name]
    for key in keys:
        if values[key]:
            return key
    return keys[0] if keys else ""
