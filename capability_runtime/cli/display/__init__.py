"""Turns events, reports and results into what a person reads."""
