"""What a reply cost: by the entry's `price`, or else by the optional `genai-prices` package."""

from capability_runtime.models.routes import Route
from capability_runtime.models.transport import public_url
from capability_runtime.specs.results import Usage

_MILLION = 1_000_000
_SAMPLE = Usage(1, 1, 1)


class Prices:
    def __init__(self) -> None:
        self._unlisted: set[tuple[str, str]] = set()

    def knows(self, route: Route) -> bool:
        return self.cost(route, _SAMPLE) is not None

    def cost(self, route: Route, usage: Usage) -> float | None:
        """`None` when the price or the token counts are unknown."""
        read, wrote = usage.input_tokens, usage.output_tokens
        if read is None or wrote is None:
            return usage.cost
        cached = min(usage.cached_tokens or 0, read)
        if route.entry and (price := route.entry.price):
            cached_price = price.input if price.cached_input is None else price.cached_input
            total = (read - cached) * price.input + cached * cached_price + wrote * price.output
            return total / _MILLION
        if usage.cost is not None or not route.model or (route.model, route.url) in self._unlisted:
            return usage.cost
        try:
            import genai_prices

            # By address where there is one: a model on your own server is not billed by its maker.
            listed = genai_prices.calc_price(
                genai_prices.Usage(
                    input_tokens=read, output_tokens=wrote, cache_read_tokens=cached
                ),
                route.model,
                provider_api_url=public_url(route.url) if route.url else None,
            )
        except (ImportError, LookupError):
            self._unlisted.add((route.model, route.url))
            return None
        return float(listed.total_price)
