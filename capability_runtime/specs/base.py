"""The base class of all specs, and the field types that they share."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from capability_runtime.specs.values import to_json


class Spec(BaseModel):
    """A frozen model whose fields are manifest keys. Editors show each field's docstring."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=True
    )

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        for name in vars(copy).keys() - type(self).model_fields.keys():
            del vars(copy)[name]  # a template compiled from the old fields
        return copy

    def __getstate__(self) -> dict[Any, Any]:
        return BaseModel.__getstate__(self.model_copy())  # compiled templates cannot be pickled


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"'{text}' is not allowed here: use {rule}")
        return text

    return AfterValidator(check)


Name: TypeAlias = Annotated[
    str,
    _matching(r"[A-Za-z][A-Za-z0-9_-]{0,63}", "a letter, then up to 63 letters, digits, _ or -"),
]
Identifier: TypeAlias = Annotated[
    str, _matching(r"[^\W\d]\w*", "letters, digits and _, and do not start with a digit")
]
Json: TypeAlias = Annotated[Any, AfterValidator(to_json)]
Flag: TypeAlias = Annotated[bool, Field(strict=True)]
Count: TypeAlias = Annotated[int, Field(strict=True, ge=1)]
Whole: TypeAlias = Annotated[int, Field(strict=True, ge=0)]
Amount: TypeAlias = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]
Duration: TypeAlias = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]


def variable_name(secret: str) -> AfterValidator:
    """Check the name of an environment variable. A wrong one may be a secret, so is not quoted."""

    def check(name: str) -> str:
        if not (name.isascii() and name.isidentifier()):
            raise ValueError(f"it must be the name of an environment variable, not {secret}")
        return name

    return AfterValidator(check)


def _condition(value: object) -> object:
    if not isinstance(value, bool | str):
        raise ValueError("a condition is true, false or a ${{ }} expression")
    return value


Condition: TypeAlias = Annotated[Any, AfterValidator(_condition)]
