"""Recordings, and the stubs, mocks, dry runs and replays that stand in for the outside world."""
