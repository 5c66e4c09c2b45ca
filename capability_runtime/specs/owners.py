"""Whose stored things a call may reach."""

from enum import Enum
from typing import Final, TypeAlias


class _AnyOwner(Enum):
    ANY_OWNER = "any owner"

    def __repr__(self) -> str:
        return self.name


ANY_OWNER: Final = _AnyOwner.ANY_OWNER
"""The default of every `owner` filter. `None` is not: it selects what has no owner."""

OwnerFilter: TypeAlias = str | _AnyOwner | None
