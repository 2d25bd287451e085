"""Evaluates an identity policy as IAM does, for the features that ours use. The emulator enforces none."""

import re


def _listed(value):
    return value if isinstance(value, list) else [value]


def _like(patterns, text):
    """IAM's wildcards: * is any run of characters, slashes included, and ? is one."""
    expressions = (re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".") for pattern in _listed(patterns))
    return any(re.fullmatch(expression, text, re.DOTALL) for expression in expressions)


_OPERATORS = {"StringLike": _like, "StringEquals": lambda wanted, text: text in _listed(wanted)}


def _applies(statement, action, resource, context):
    return (
        _like(statement["Action"], action)
        and _like(statement["Resource"], resource)
        and all(
            key in context and _OPERATORS[operator](wanted, context[key])
            for operator, tests in statement.get("Condition", {}).items()
            for key, wanted in tests.items()
        )
    )


def allows(policy, action, resource, context=None):
    effects = {s["Effect"] for s in policy["Statement"] if _applies(s, action, resource, context or {})}
    return effects == {"Allow"}
