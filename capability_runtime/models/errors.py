"""Classifies a provider's errors, whether they come as an HTTP status or inside a stream."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Literal, TypeAlias

from capability_runtime.errors import ContextWindowError, ModelError
from capability_runtime.models.parsing import object_of, text_of
from capability_runtime.specs.values import JsonObject, JsonValue, as_text

Cause: TypeAlias = Literal["address", "key", "model", "refusal", "bad_call"]

TOO_LONG = re.compile(
    r"context[ _]?(length|window|size|limit)[ _]?exceeded|exceed_context|maximum context"
    r"|(exceed|longer than|greater than|larger than|too (long|large) for|overflows)"
    r".{0,60}(context (length|window|size|limit)|max(imum)?[ _]model[ _]len)"
    r"|(prompt|input) (is )?too long|maximum prompt length|input token count.{0,40}exceeds"
    r"|reduce the length of the messages|exceeded model token limit|range of input length",
    re.IGNORECASE,
)

_ACCOUNT = (
    r"quota|billing|credit balance|insufficient.(credit|balance|fund)|api.?key"
    r"|budget.(has been )?exceeded|exceeded.?budget"
)
_ACCOUNT_ERROR = re.compile(_ACCOUNT, re.IGNORECASE)
_OUTAGE = re.compile(
    rf"{_ACCOUNT}|(HTTP|status|code)\W{{0,3}}(40[12348]|429|5\d\d)\b|rate.?limit|too many requests"
    r"|overloaded|unavailable|unreachable|unauthori[sz]ed|authentication|connect|time.?out"
    r"|timed out|no end after|internal.?server|bad gateway|\bis down\b",
    re.IGNORECASE,
)

# The status that an error inside a stream stands for, when it has a name and no number.
_STATUS_BY_NAME = {
    "authentication_error": 401,
    "invalid_api_key": 401,
    "model_not_found": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
_CAUSE_BY_STATUS: dict[int, Cause] = {401: "key", 403: "key", 404: "model", 405: "address"}
_REFUSALS = {"content_filter", "content_policy_violation", "image_content_policy_violation"}
_REFUSALS |= {"bio_policy", "misalignment_policy_violation"}


class ProviderError(ModelError):
    """An error whose cause decides what the gateway does next, and which remedy it suggests."""

    def __init__(self, message: str, cause: Cause, *, retryable: bool = False) -> None:
        super().__init__(message, retryable=retryable or cause == "bad_call")
        self.cause = cause


def is_outage(error: ModelError) -> bool:
    """Return whether any other request would have failed too.

    An error from a host's backend has no cause, so it is judged by its message.
    """
    if isinstance(error, ProviderError):
        return error.cause in ("address", "key", "model")
    text = str(error)[:4000]
    is_bad_request = text.startswith(("HTTP 400", "HTTP 422"))
    return error.retryable or bool((_ACCOUNT_ERROR if is_bad_request else _OUTAGE).search(text))


def refusal(text: str) -> ProviderError:
    return ProviderError(f"the model refused: {text}", "refusal")


def filtered() -> ProviderError:
    return ProviderError("the endpoint's content filter stopped the reply", "refusal")


def error_from_response(
    body: JsonValue, status: int | None = None, retry_after_s: float | None = None
) -> ModelError:
    """Return the error for a response body. `status` is `None` for an error inside a stream."""
    error = _innermost(body)
    text = _error_text(error)
    names = [text_of(error.get(key)) for key in ("code", "type")]
    prefix = f"HTTP {status}" if status else "an error in the stream"
    message = f"{prefix}: {text}" if text else prefix
    status = status or _implied_status(error, names)
    if _REFUSALS.intersection(names):
        return ProviderError(message, "refusal")
    if "tool_use_failed" in names:
        return ProviderError(message, "bad_call")
    if status == 413 or (status != 429 and TOO_LONG.search(" ".join([*names, text[:4000]]))):
        return ContextWindowError(message)
    if cause := "address" if 300 <= status < 400 else _CAUSE_BY_STATUS.get(status):
        return ProviderError(message, cause)
    is_transient = status in (408, 409, 429) or status >= 500
    retryable = is_transient and "insufficient_quota" not in names
    return ModelError(message, retryable=retryable, retry_after_s=retry_after_s)


def _innermost(body: JsonValue) -> JsonObject:
    """Return the error object from a body that may be text, an object or a list of objects."""
    if type(body) is list and body:
        body = body[0]
    if type(body) is not dict:
        return {"message": body}
    inner = body.get("error")
    if type(inner) is dict:
        return inner
    return {"message": inner, **body} if inner else body


def _error_text(error: JsonObject) -> str:
    message = error.get("message", error.get("detail", error))
    upstream = object_of(error.get("metadata")).get("raw")  # a router wraps its provider's error
    return ": ".join(as_text(part).strip() for part in (message, upstream) if part)


def _implied_status(error: JsonObject, names: list[str]) -> int:
    for key in ("code", "status", "status_code"):
        if re.fullmatch(r"[45]\d\d", str(error.get(key))):
            return int(error[key])
    for name in names:
        if name in _STATUS_BY_NAME:
            return _STATUS_BY_NAME[name]
    return 400 if any(name.startswith("invalid_") for name in names) else 500


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that the server asks a client to wait, given as a number or a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if value := headers.get(name):
            try:
                seconds = float(value) * unit
            except ValueError:
                try:
                    seconds = parsedate_to_datetime(value).timestamp() - time.time()
                except (ValueError, OverflowError):
                    continue
            if math.isfinite(seconds):
                return max(seconds, 0.0)
    return None
