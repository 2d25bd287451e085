"""aws-do-docker's config.properties and .env."""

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
            result.leave(key, f"it cannot be resolved, as {value.reason}. Give it with `rankyard build {flag}`")
        elif value:
            known[setting] = value

    if "tag" in known:
        result.set_image(keys["tag"], "tag", known["tag"].removeprefix(":"))
    if "registry" in known and "image" in known:
        result.set_registry(keys["registry"], f"{known['registry'].rstrip('/')}/{known['image']}")
    for setting, partner in (("registry", "an image name"), ("image", "a usable registry")):
        if setting in known and "registry" not in result.image and (setting == "image" or "image" not in known):
            result.leave(keys[setting], f"it names no repository without {partner}, so the stack's will be used")
    for key in values:
        if key not in keys.values():
            result.leave(key, _REASONS.get(key.lower(), "it has no equivalent"))
    return result


def _key(values: Values, names: tuple[str, ...]) -> str:
    keys = [key for name in names for key in values if key.lower() == name]
    return next((key for key in keys if values[key]), keys[0] if keys else "")
