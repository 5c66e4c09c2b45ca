"""Tools that run programs, with all the rights of the host's process. This is not a sandbox."""
