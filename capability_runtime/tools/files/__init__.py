"""Tools for the files in the workspace. No path leads out of it, and no file can hang a call."""
