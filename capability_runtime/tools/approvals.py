"""Ready-made values for `RuntimeConfig.approval_provider`."""

from collections.abc import Callable, Coroutine, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeAlias, TypeVar

from capability_runtime.errors import ConfigError
from capability_runtime.execution.environment import READY_MADE
from capability_runtime.specs.results import Wait
from capability_runtime.specs.values import JsonObject

P = TypeVar("P")
Rule: TypeAlias = bool | Callable[[JsonObject], bool | None] | None


def _ready_made(provider: P) -> P:
    setattr(provider, READY_MADE, True)
    return provider


@_ready_made
async def allow_all(wait: Wait) -> bool:
    """Approve every call."""
    return True


@_ready_made
async def deny_all(wait: Wait) -> bool:
    """Deny every call."""
    return False


def by_rule(rules: Mapping[str, Rule]) -> Callable[[Wait], Coroutine[Any, Any, bool | None]]:
    """Return a provider that decides by the first pattern that matches the capability's id.

    A pattern is a glob such as `builtin.*`. Its rule is `True`, `False`, `None` to leave the call
    to a person, or a function from the call's input to one of those. A call that no pattern matches
    is left to a person. Raises `ConfigError` for any other rule.
    """
    for pattern, rule in rules.items():
        if not (isinstance(rule, bool | None) or callable(rule)):
            raise ConfigError(f"the rule for '{pattern}' must be True, False, None or a function")

    async def by_rule(wait: Wait) -> bool | None:
        rule = next((rules[p] for p in rules if fnmatchcase(wait.capability or "", p)), None)
        return rule(wait.input) if callable(rule) else rule

    return _ready_made(by_rule)
