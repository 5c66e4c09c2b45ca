"""How to reach the server, how long to keep trying, and what its errors mean."""

import asyncio
import random
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeAlias, TypeVar

import psycopg

from capability_runtime.errors import StoreError
from capability_runtime.journal.postgres.address import CONNECT_S, parameters, without_secrets
from capability_runtime.journal.postgres.schema import Connection, prepare
from capability_runtime.log import log

T = TypeVar("T")
Statement: TypeAlias = tuple[str, Sequence[object]]

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.02, 0.5
# A lost connection, a shutdown, too many clients, a deadlock, a primary that has become a standby.
_PASSING = ("08", "57P", "53300", "40", "25006")
_REMEDIES = {
    "password": "check the user and the password in the URL",
    "pg_hba.conf": "let this machine and user in, in the server's pg_hba.conf",
    'role "': "check the user in the URL",
    "permission denied": "grant this user CREATE on the database, or make it own a schema caprt",
    'database "': "check its name in the URL, or make it with `createdb`",
    "too many": "raise the server's max_connections, or run fewer processes",
    "read-only": "give the primary server's address",
    "No space left": "free some space on the server, then try again",
}


class UnreachableError(StoreError):
    """The fault is the server's or the network's, not that of what was asked."""


class Server:
    def __init__(self, url: str, timeout_s: float) -> None:
        self._parameters, self._timeout_s = parameters(url), timeout_s
        self.place = without_secrets(self._parameters)
        self.owed: deque[Statement] = deque()
        """What gives up leases and locks, kept for as long as the server cannot be told."""
        self._was_reached = False
        self._outage: tuple[float, float] | None = None
        """When the first and the last of the failures in a row came."""

    async def connect(self) -> Connection:
        db = await psycopg.AsyncConnection.connect(autocommit=True, **self._parameters)
        try:
            with self.watchdog(db):
                await prepare(db, self.place)
        except BaseException:
            await db.close()
            raise
        self._was_reached = True
        return db

    @contextmanager
    def watchdog(self, db: Connection) -> Iterator[None]:
        """Cuts the connection to a server that has hung. To cancel the query would hang too."""
        timer = asyncio.get_running_loop().call_later(self._timeout_s + CONNECT_S, _cut, db)
        try:
            yield
        finally:
            timer.cancel()

    async def settle(self, db: Connection) -> None:
        while self.owed:
            statement = self.owed.popleft()
            try:
                await db.execute(*statement)
            except BaseException as error:
                if not isinstance(error, psycopg.Error) or _is_passing(error):
                    self.owed.append(statement)
                raise

    async def persist(
        self, attempt: Callable[[], Awaitable[T]], is_patient: Callable[[], bool]
    ) -> T:
        """Tries until an outage has lasted `timeout_s`. A server never yet reached gets one try."""
        began, tries = time.monotonic(), 0
        while True:
            try:
                result = await attempt()
            except psycopg.Error as error:
                if not _is_passing(error):
                    raise StoreError(self._explain("cannot use", error, "see its log")) from None
                tries += 1
                lasted = time.monotonic() - min(began, self._note_failure(error))
                # The first failure may be only that of a connection from before a restart.
                has_tried = tries > 1 or lasted > self._timeout_s + CONNECT_S
                is_over = has_tried and (lasted >= self._timeout_s or not is_patient())
                if is_over or not self._was_reached:
                    raise self._unreachable(error, lasted) from None
            else:
                self._outage = None
                return result
            pause = min(_FIRST_PAUSE_S * 2 ** min(tries - 1, 10), _LONGEST_PAUSE_S)
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    def _note_failure(self, error: psycopg.Error) -> float:
        """Gives the time at which this outage began, so that no later call waits it out again."""
        now, outage = time.monotonic(), self._outage
        if not outage or now - outage[1] > 2 * CONNECT_S:
            log("warning", "store.retrying", store=self.place, error=_cause(error))
            outage = now, now
        self._outage = outage[0], now
        return outage[0]

    def _unreachable(self, error: psycopg.Error, lasted: float) -> UnreachableError:
        what = f"gave up after {lasted:.0f} s on" if self._was_reached else "cannot connect to"
        remedy = "check that the server is running, and the host and the port in the URL"
        return UnreachableError(self._explain(what, error, remedy))

    def _explain(self, what: str, error: psycopg.Error, usual_remedy: str) -> str:
        cause = _cause(error)
        remedy = next((it for sign, it in _REMEDIES.items() if sign in cause), usual_remedy)
        if error.sqlstate == "P0001":  # one of our own
            remedy = "try again"
        return f"{what} {self.place} ({cause}); {remedy}"


def _is_passing(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(_PASSING)


def _cause(error: psycopg.Error) -> str:
    line = error.diag.message_primary or str(error).partition("\n")[0]
    return line.rpartition("failed: ")[2].removeprefix("FATAL:").strip()


def _cut(db: Connection) -> None:
    with suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(db.fileno())) as twin:
        twin.shutdown(socket.SHUT_RDWR)
