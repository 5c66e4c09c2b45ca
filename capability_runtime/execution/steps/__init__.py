"""What each step means, under any engine. An engine decides only when a step runs."""
