"""A runtime, as other programs and people reach it."""
