"""Exponential back-off, for retries that are not recorded in a journal."""

import random

_random = random.SystemRandom()  # so that a host's seeded generator is left alone


def backoff(failures: int, first_s: float, longest_s: float) -> float:
    """Return how many seconds to wait after `failures` failures in a row.

    The delay starts at `first_s` and doubles up to `longest_s`. Up to half of it is taken off at
    random, so that callers that failed together do not retry together.
    """
    return min(first_s * 2.0 ** min(failures - 1, 32), longest_s) * _random.uniform(0.5, 1)
