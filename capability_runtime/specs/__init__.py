"""What can be run, and what comes of it: specs, schemas, expressions and results. No I/O."""
