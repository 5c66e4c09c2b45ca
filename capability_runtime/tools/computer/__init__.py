"""The `computer` tool, and a browser for it to drive."""
