"""The inspector: a page for watching, approving and debugging runs, and the routes it needs."""
