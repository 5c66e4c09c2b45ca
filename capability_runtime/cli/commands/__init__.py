"""Each command is one function, whose docstring is its help."""
