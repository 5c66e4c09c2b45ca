"""The life of a run: starting it, driving it until it ends or parks, and taking it up again."""
