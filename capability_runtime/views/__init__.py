"""What people and programs are shown of a run, derived from its events."""
