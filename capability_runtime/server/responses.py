"""JSON answers. Values are JSON already, so none passes through a model on its way out."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import Response


class Json(Response):
    media_type = "application/json"

    def __init__(
        self, content: Any, status_code: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        # ASCII, so that even a lone surrogate in an error's text can be sent.
        super().__init__(json.dumps(content, separators=(",", ":")), status_code, headers)
