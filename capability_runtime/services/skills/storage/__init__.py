"""The `SKILL.md` format, and the stores for skills."""
