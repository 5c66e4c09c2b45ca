"""Ready-made tools, and ready-made rules for approving calls."""

from capability_runtime.protocol.computer import Computer
from capability_runtime.tools.approvals import allow_all, by_rule, deny_all
from capability_runtime.tools.computer.browser import PlaywrightComputer
from capability_runtime.tools.errors import ToolError

__all__ = ["Computer", "PlaywrightComputer", "ToolError", "allow_all", "by_rule", "deny_all"]
