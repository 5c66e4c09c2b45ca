"""What is built on a run's events. Each service works alone too, and none can break a run."""
