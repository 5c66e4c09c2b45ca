"""The check: all that can be known to be wrong before anything runs, and no false alarms.

What it cannot know, it lets pass; the runtime still enforces every schema.
"""

from capability_runtime.registry.check.capabilities import Check

__all__ = ["Check"]
