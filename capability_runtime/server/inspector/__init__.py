"""The inspector: a page for watching, approving and debugging runs, and the routes it needs."""

from capability_runtime.server.inspector.files import pages
from capability_runtime.server.inspector.routes import router

__all__ = ["pages", "router"]
