"""The filter that selects stored data by its owner."""

from enum import Enum
from typing import Final, TypeAlias


class _AnyOwner(Enum):
    ANY_OWNER = "any owner"

    def __repr__(self) -> str:
        return self.name


ANY_OWNER: Final = _AnyOwner.ANY_OWNER
"""Matches every owner, and is the default filter. `None` matches only what has no owner."""

OwnerFilter: TypeAlias = str | _AnyOwner | None
