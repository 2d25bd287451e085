"""moto makes AWS's thousands of AMIs and managed policies for each new account. Here that waits until one is used."""

import threading
from collections.abc import Callable
from typing import Any

from moto.ec2.models.amis import AmiBackend
from moto.iam.models import IAMBackend

_loading = threading.RLock()


def _on_first_use(backend: type, name: str, load: Callable[[Any], None]) -> None:
    """The attribute is filled by `load`, from the empty value that moto gives it."""

    def give(self: Any, empty: Any) -> None:
        vars(self)[f"empty_{name}"] = empty

    def get(self: Any) -> Any:
        with _loading:
            if name not in vars(self):
                vars(self)[name] = vars(self)[f"empty_{name}"]
                load(self)
            return vars(self)[name]

    setattr(backend, name, property(get, give))


def install() -> None:
    amis, of_aws, by_arn = AmiBackend._load_amis, IAMBackend._init_aws_policies, IAMBackend._init_managed_policies
    AmiBackend._load_amis = lambda _: None
    IAMBackend._init_aws_policies, IAMBackend._init_managed_policies = lambda _: [], lambda _: {}
    _on_first_use(AmiBackend, "amis", amis)
    _on_first_use(IAMBackend, "aws_managed_policies", lambda self: self.aws_managed_policies.extend(of_aws(self)))
    _on_first_use(IAMBackend, "managed_policies", lambda self: self.managed_policies.update(by_arn(self)))
