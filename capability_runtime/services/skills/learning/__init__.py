"""The runs in which a model draws a skill from a call, or judges one."""
