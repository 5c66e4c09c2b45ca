"""Which of the host's callbacks is asked about a wait."""

from capability_runtime.config import Provider, RuntimeConfig
from capability_runtime.protocol.events import WaitOpened

READY_MADE = "__caprt_rule__"
"""Marks the providers in `tools`, which only compute, and so can be asked any number of times."""


def provider_for(wait: WaitOpened, config: RuntimeConfig) -> Provider | None:
    """An approval rule is never asked whether to repeat a side effect. Only a person is."""
    if wait.kind == "approval" and not wait.ran_before:
        return config.approval_provider
    return None if wait.kind == "timer" else config.human_io


def approval_rule(config: RuntimeConfig) -> Provider | None:
    """The host's `approval_provider`, unless it is the same prompt that takes its questions."""
    return None if config.approval_provider == config.human_io else config.approval_provider


def is_ready_made(provider: Provider) -> bool:
    return hasattr(provider, READY_MADE)


def name_of(provider: Provider) -> str:
    return getattr(provider, "__name__", type(provider).__name__)
