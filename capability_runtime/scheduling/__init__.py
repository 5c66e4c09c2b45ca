"""Starts, resumes and cancels runs, and decides which process executes them."""
