"""The inspector: a page for watching, approving and debugging runs, and the routes it needs."""

from capability_runtime.server.inspector.routes import pages, router

__all__ = ["pages", "router"]
