"""AG-UI: any public capability, in the protocol that agent front ends speak.

`request` reads a body, `thread` finds or starts its run, and `translation` retells that run.
"""

from capability_runtime.server.agui.route import router

__all__ = ["router"]
