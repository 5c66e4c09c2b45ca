"""Ready-made tools, and ready-made rules for approving calls."""

from capability_runtime.tools.approvals import allow_all, by_rule, deny_all

__all__ = ["allow_all", "by_rule", "deny_all"]
