"""`caprt chat`: each thing that a person says is one run, in one session."""
