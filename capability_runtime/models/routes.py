"""Resolves a model's name to its URL, key and price. The environment is read on each request."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from capability_runtime.errors import ConfigError, closest
from capability_runtime.models.errors import Cause
from capability_runtime.specs.models import ModelSpec, Profile, http_url
from capability_runtime.specs.results import Usage

_OPENAI_URL = "https://api.openai.com/v1"
_MILLION = 1_000_000


@dataclass(slots=True)
class Route:
    """One model that a request may go to."""

    name: str | None
    entry: ModelSpec | None
    url: str = field(default="", repr=False)
    """Empty when the host's own code reaches the model."""
    key: str = field(default="", repr=False)
    via_host: bool = True

    @property
    def model(self) -> str | None:
        """The name by which the endpoint knows the model."""
        return (self.entry and self.entry.model) or self.name

    @property
    def has_own_url(self) -> bool:
        return bool(self.entry and self.entry.base_url)

    @property
    def profile(self) -> Profile | None:
        """The profile in the model's entry, if it has one."""
        return self.entry.profile if self.entry else None

    def __str__(self) -> str:
        model = f"model '{self.name}'" if self.name else "the model"
        return f"{model} at {public_url(self.url)}" if self.url else model

    def remedy(self, cause: Cause) -> str | None:
        """Return advice that names the setting to change for an error with this cause."""
        url = f"models.{self.name}.base_url" if self.has_own_url else "OPENAI_BASE_URL"
        key = (self.entry and self.entry.api_key_env) or (
            f"models.{self.name}.api_key_env" if self.has_own_url else "OPENAI_API_KEY"
        )
        if self.via_host:
            url, key = "the client's base_url", "the client's api_key"
        return {
            "address": f"start the server, or set {url} to its address",
            "key": f"check {key}",
            "model": f"check the model's name, and that {url} ends as the server expects (/v1)",
        }.get(cause)


def fallback_chain(name: str | None, models: Mapping[str, ModelSpec]) -> list[str | None]:
    """Return `name` and all its fallbacks, breadth first and without repeats."""
    names = [name]
    for current in names:
        if current is not None and current in models:
            names += [n for n in dict.fromkeys(models[current].fallback) if n not in names]
    return names


def require_model(name: str | None, models: Mapping[str, ModelSpec]) -> str:
    if name is None:
        among = f" (`models` has {', '.join(models)})" if models else ""
        raise ConfigError(f"no model is chosen: set CAPRT_MODEL, or the agent's `model`{among}")
    return name


def native_route(name: str, models: Mapping[str, ModelSpec]) -> Route:
    """Return the route that the built-in backend uses for a model. Raises `ConfigError`."""
    entry = models.get(name)
    own_url = entry.base_url if entry else None
    try:
        url = own_url or (setting("OPENAI_BASE_URL") and http_url(setting("OPENAI_BASE_URL")))
    except ValueError as error:
        raise ConfigError(f"set OPENAI_BASE_URL again: {error}") from None
    # OPENAI_API_KEY is sent to an entry's own URL only if the entry names that variable.
    variable = (entry and entry.api_key_env) or (None if own_url else "OPENAI_API_KEY")
    key = setting(variable) if variable else ""
    if not key and entry and entry.api_key_env:
        raise ConfigError(f"model '{name}' has no key: set {variable}")
    if not key and not url:
        near = None if entry else closest(name, models)
        raise ConfigError(
            f"model '{name}' has no key: set OPENAI_API_KEY, or OPENAI_BASE_URL for a server "
            "that needs none" + (f"; or did you mean '{near}'?" if near else "")
        )
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{variable} holds a character that is not printable ASCII; set it again")
    return Route(name, entry, url or _OPENAI_URL, key, via_host=False)


def public_url(url: str) -> str:
    """Return `url` without the parts that can hold credentials."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")


def setting(variable: str) -> str:
    return os.environ.get(variable, "").strip()


class Prices:
    """Prices a reply by its entry's `price`, or else by the optional `genai-prices` package."""

    def __init__(self) -> None:
        self._unlisted: set[tuple[str, str]] = set()

    def cost(self, route: Route, usage: Usage) -> float | None:
        """Return the cost of `usage`, or `None` if the price or the token counts are unknown."""
        read, written = usage.input_tokens, usage.output_tokens
        if read is None or written is None:
            return usage.cost
        cached = min(usage.cached_tokens or 0, read)
        if route.entry and (price := route.entry.price):
            cached_price = price.input if price.cached_input is None else price.cached_input
            total = (read - cached) * price.input + cached * cached_price + written * price.output
            return total / _MILLION
        if usage.cost is not None or not route.model or (route.model, route.url) in self._unlisted:
            return usage.cost
        try:
            import genai_prices

            tokens = genai_prices.Usage(
                input_tokens=read, output_tokens=written, cache_read_tokens=cached
            )
            # By address where there is one: a model on your own server is not billed by its maker.
            url = public_url(route.url) if route.url else None
            listed = genai_prices.calc_price(tokens, route.model, provider_api_url=url)
        except (ImportError, LookupError):
            self._unlisted.add((route.model, route.url))
            return None
        return float(listed.total_price)
