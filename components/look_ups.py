"""Each look-up blocks the program until AWS answers, so each is made once."""

import json
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import pulumi

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")
# By the stack's own resource, as one process may run several programs.
_answers: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()


def once(look_up: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """The provider's function, which now remembers its answer or its error for the same arguments and provider."""

    def remembering(*given: Arguments.args, **named: Arguments.kwargs) -> Answer:
        arguments: dict[str, Any] = dict(named)
        opts = arguments.pop("opts", None) or pulumi.InvokeOptions()
        token = f"{look_up.__module__.partition('.')[0].removeprefix('pulumi_')}:index:any"
        provider = opts.provider or (opts.parent and opts.parent.get_provider(token))
        key = look_up, provider, json.dumps([given, arguments], sort_keys=True)
        answers = _answers.setdefault(root, {}) if (root := pulumi.runtime.get_root_resource()) else {}
        if key not in answers:
            try:
                answers[key] = look_up(*given, **named)
            except Exception as error:  # A failed look-up has no narrower type.
                answers[key] = error
        answer: Answer = answers[key]
        if isinstance(answer, Exception):
            raise answer
        return answer

    return remembering


def reason_of(error: Exception) -> str:
    """The provider's own words, on one line."""
    return " ".join(str(error).rpartition("returned an error: ")[2].split())
