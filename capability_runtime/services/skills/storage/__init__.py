"""Skills as files: their format, reading folders of them, and the stores."""
