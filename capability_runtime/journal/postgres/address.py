"""Reads a store's URL. No message here quotes it, since any part may be a misplaced password."""

import os
import re
from contextlib import suppress
from typing import Any

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from capability_runtime.errors import ConfigError

CONNECT_S = 5

_DEFAULTS = {
    "fallback_application_name": "caprt",
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
# With any other @, libpq would take some of a password for a host or a database, and print that.
_UNAMBIGUOUS = re.compile(r"postgres(ql)?://([^@/?]*@)?[^@\0]*")


def parameters(url: object) -> dict[str, Any]:
    """What libpq needs to connect."""
    if isinstance(url, str) and "\0" not in url and _UNAMBIGUOUS.fullmatch(url):
        with suppress(ProgrammingError, UnicodeError):
            given = conninfo_to_dict(url)
            if re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
                patience = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", CONNECT_S)}
                return {**_DEFAULTS, **patience, **given, "client_encoding": "UTF8"}
    raise ConfigError(
        "the store's URL cannot be read; write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE "
        "and percent-encode any @ / ? & % or space inside a part (@ is %40). "
        "Only libpq's options may follow a ?"
    )


def without_secrets(given: dict[str, Any]) -> str:
    user, host, port = (given.get(name, "") for name in ("user", "host", "port"))
    return (
        f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{given.get('dbname', '')}"
    )
