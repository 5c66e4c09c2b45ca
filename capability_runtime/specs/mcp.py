"""An MCP server: how to reach it, and how far to trust its tools."""

import re
from typing import Annotated, Any, Literal, Self, TypeAlias
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from capability_runtime.specs.base import Duration, Flag, Name, Spec, explained, variable_name
from capability_runtime.specs.models import http_url
from capability_runtime.specs.results import Approver

# A run stores its specs, so what is plainly a credential is refused wherever it could be written.
_SECRET_NAME = re.compile(
    r"((api|access|secret|private|subscription)[_-]?key|token|secret|passw(or)?d"
    r"|authorization|cookie)$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/@:\s]*:[^/@\s]+@")
_TRANSPORT_KEYS = {"url": ("headers", "headers_from", "token_env"), "command": ("env", "env_from")}
_STORED = "looks like a credential, and a run stores its specs"


def _is_credential(name: str, value: str) -> bool:
    return bool((_SECRET_NAME.search(name) and len(value) >= 8) or _URL_PASSWORD.search(value))


def _command(argv: list[str]) -> list[str]:
    for before, word in zip(["", *argv], argv, strict=False):
        option, value = word.split("=", 1) if "=" in word else (before, word)
        if _is_credential(option if option.startswith("-") else "", value):
            raise ValueError(f"an argument {_STORED}; pass it in a variable named in env_from")
    return argv


def _env(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if _is_credential(name, value):
            raise ValueError(f"{name} {_STORED}; set it on the host and list its name in env_from")
    return env


def _url(url: str) -> str:
    parts = urlsplit(http_url(url))
    if "@" in parts.netloc or any(_is_credential(*pair) for pair in parse_qsl(parts.query)):
        raise ValueError(f"a part of it {_STORED}; use token_env or headers_from")
    return url


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"the value of {name} must be one line of ASCII text")
        if _is_credential(name, value):
            raise ValueError(f"{name} {_STORED}; use token_env or headers_from")
    return headers


_Approval: TypeAlias = Annotated[
    Flag | list[str] | Annotated[str, Field(pattern=r"\$\{\{")],
    explained("it must be true, false, a list of tool names or a ${{ }} condition"),
]
_Tools: TypeAlias = Annotated[
    Flag | list[str], explained("it must be true, false or a list of tool names")
]
Variable: TypeAlias = Annotated[str, variable_name("its value")]


class McpServerSpec(Spec):
    """A program that speaks MCP on its standard streams (`command`), or a server at a `url`."""

    model_config = ConfigDict(hide_input_in_errors=True)

    id: Name
    """The prefix of its tools' ids. In a manifest, this is the entry's key."""

    command: Annotated[list[str], Field(min_length=1), AfterValidator(_command)] | None = None
    """A program that speaks MCP on its standard streams, and its arguments."""
    env: Annotated[dict[str, str], AfterValidator(_env)] = {}
    """Variables for `command`. Runs store them, so secrets go in `env_from`."""
    env_from: list[Variable] = []
    """The host's variables to pass on to `command`. Credentials among them are masked."""

    url: Annotated[str, AfterValidator(_url)] | None = None
    """The server's HTTP address, in place of `command`."""
    headers: Annotated[dict[str, str], AfterValidator(_headers)] = {}
    """Headers for `url`. Runs store them, so secrets go in `headers_from`."""
    headers_from: dict[str, Variable] = {}
    """A header's name, and the variable that holds its secret value."""
    token_env: Variable | None = None
    """The name of the environment variable that holds a bearer token."""

    timeout_s: Duration = 60.0
    """Seconds for connecting, and for each call."""
    approval: _Approval = False
    """Which calls wait for a person: true, tool names, or a ${{ }} condition."""
    approver: Approver = "operator"
    """Who may answer its approvals and in-doubt calls over HTTP: operator, or owner."""
    idempotent: _Tools = False
    """Which tools may run twice: true, or their names. The server's own hints are ignored."""
    read_only: _Tools = False
    """Which tools change nothing: true, or their names. The server's own hints are ignored."""

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("an MCP server needs either 'command' or 'url', and not both")
        other = "url" if self.command else "command"
        for key in _TRANSPORT_KEYS[other]:
            if getattr(self, key):
                raise ValueError(f"'{key}' goes with '{other}'")
        return self

    def setting_for(self, tool: str, key: Literal["approval", "idempotent", "read_only"]) -> Any:
        """Return the value of `key` for one tool. A list of names becomes true or false."""
        value = getattr(self, key)
        return tool in value if isinstance(value, list) else value
