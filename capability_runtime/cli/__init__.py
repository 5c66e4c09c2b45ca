"""The `caprt` command. It is a host like any other, and reaches runs through the public API.

What was asked for goes to stdout, and everything else to stderr. `commands/` reads the arguments,
`driver` executes a run, and `display/` formats events and results.
"""

from capability_runtime.cli.app import main

__all__ = ["main"]
