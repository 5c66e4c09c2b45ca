"""Plain functions. A signature gives the schemas, and a docstring tells a model what it is for."""

HELP = {
    "export": "Choose File, then Export, to save your notes as Markdown.",
    "password": "Choose Settings, then Account, to change your password.",
}


def search_help(query: str) -> list[str]:
    """Find the help pages that match a query."""
    return [page for topic, page in HELP.items() if topic in query.lower()]


def file_bug(report: str) -> str:
    """File a bug report."""
    # Call your issue tracker here, and then stub this function in the tests.
    return f"Filed: {report}"
