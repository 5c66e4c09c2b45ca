"""Named models, and what a run may spend on them."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from capability_runtime.specs.base import Amount, Count, Json, Spec


class Price(Spec):
    """Money for a million tokens."""

    input: Amount
    output: Amount
    cached_input: Amount | None = None


class ModelSpec(Spec):
    """An entry of a manifest's `models`: which model, where it is, and how to treat it."""

    id: str
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    api: Literal["chat", "responses"] = "chat"
    profile: Json = None
    context_window: Count | None = None
    max_concurrency: Count | None = None
    price: Price | None = None
    fallback: Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = []


class Budget(Spec):
    """The most that one run may use, over all its resumes."""

    tokens: Count | None = None
    cost: Amount | None = None
    model_calls: Annotated[int, Field(strict=True, ge=0)] | None = None
    seconds: Amount | None = None
