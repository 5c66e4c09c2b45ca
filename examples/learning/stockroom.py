"""A stockroom with two quirks that an agent has to find out: part numbers, and packs."""

PARTS = {
    "P-104": {"name": "hinge", "pieces_per_pack": 12, "packs": 7},
    "P-221": {"name": "bolt", "pieces_per_pack": 50, "packs": 3},
    "P-305": {"name": "washer", "pieces_per_pack": 200, "packs": 0},
}


def count_stock(part: str) -> str:
    """Say how much of a part is in stock."""
    if part not in PARTS:
        raise ValueError(f"'{part}' is not a part number; the catalogue has them")
    return f"{PARTS[part]['packs']} packs"


def find_part(name: str) -> list[dict]:
    """Look a part up in the catalogue."""
    return [
        {"number": number, "name": part["name"], "pieces_per_pack": part["pieces_per_pack"]}
        for number, part in PARTS.items()
        if part["name"] in name.lower()
    ]
