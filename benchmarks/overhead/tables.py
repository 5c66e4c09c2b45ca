"""Markdown, printed a row at a time so that a long run shows its progress."""


def head(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    print("|" + "---|" * len(columns), flush=True)


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def number(value: float) -> str:
    """To three significant digits or more."""
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def duration(seconds: float) -> str:
    if seconds < 0.01:
        return f"{number(seconds * 1e6)} µs"
    return f"{number(seconds * 1e3)} ms" if seconds < 1 else f"{number(seconds)} s"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"
