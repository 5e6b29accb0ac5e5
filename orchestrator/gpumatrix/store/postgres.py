"""Connections to PostgreSQL that notice a silent server, and wait for one that is at work.

A time limit on statements would cut off a long migration, and TCP's keepalives are answered for a
frozen server or by a stuck proxy. So while a statement gets no answer, a second connection asks
the server what it is doing, and the wait goes on for as long as it says that it is working.
"""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from enum import Enum, auto
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo
from sqlalchemy import Engine, create_engine, event

from gpumatrix.store.location import Location

_log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10  # unless the URL has a connect_timeout
_SILENCE_FACTOR = 3  # times that is how long a server may give no sign of work
_HURRIED_SECONDS = 3.0
# A session that waits for its client, while that waits for it, has lost its connection.
_AT_WORK = """
    SELECT 1 FROM pg_stat_activity
    WHERE pid = %s AND wait_event_type IS DISTINCT FROM 'Client'
"""


class SilentServerError(psycopg.OperationalError):
    """The server gave no sign of work for too long. The connection has been closed."""


class _Answer(Enum):
    AT_WORK = auto()
    CONNECTION_LOST = auto()  # the server is there, but the statement or its result is not
    NONE = auto()


def postgres_engine(location: Location, lock_timeout: float, hurried: Callable[[], bool]) -> Engine:
    """Once ``hurried()``, a silent server is given only a few seconds."""
    engine = create_engine(location.url, pool_pre_ping=True, max_overflow=20)
    _, options = engine.dialect.create_connect_args(location.url)
    server = _Server({"connect_timeout": _CONNECT_SECONDS, **options}, hurried)

    @event.listens_for(engine, "do_connect")
    def connect(*_: Any) -> _Connection:
        return server.connect(lock_timeout)

    return engine


class _Server:
    def __init__(self, options: dict[str, Any], hurried: Callable[[], bool]) -> None:
        self._options: dict[str, Any] = options | {"client_encoding": "utf8"}
        self._hurried = hurried
        self._silent_at = -math.inf

    @property
    def patience(self) -> float:
        seconds = float(self._options["connect_timeout"])
        usual = _SILENCE_FACTOR * (seconds if seconds > 0 else _CONNECT_SECONDS)
        return min(usual, _HURRIED_SECONDS) if self._hurried() else usual

    def connect(self, lock_timeout: float) -> _Connection:
        # Whoever cleans up after the first error must not wait all over again.
        if time.monotonic() - self._silent_at < _HURRIED_SECONDS:
            raise SilentServerError("the server has stopped answering")
        connection = _Connection.connect(**self._options)
        connection.server = self
        try:
            connection.execute(f"SET lock_timeout = {max(1, round(lock_timeout * 1000))}")
            # A pooler makes up the number, and moves its clients from session to session.
            if connection.execute("SELECT pg_backend_pid()").fetchone() == (
                pid := connection.info.backend_pid,
            ):
                connection.pid = pid
            connection.commit()
        except BaseException:
            connection.close()
            raise
        return connection

    def watch(self, steps: Generator[Any, Any, Any], pid: int | None) -> Generator[Any, Any, Any]:
        """Pass on psycopg's steps. It resumes them ten times a second, also if nothing is ready."""
        heard = asked = time.monotonic()
        question: Future[_Answer] | None = None
        answer = _Answer.NONE
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                now = time.monotonic()
                if question and question.done():
                    answer, question = question.result(), None
                if ready or answer is _Answer.AT_WORK:
                    heard, answer = now, _Answer.NONE
                elif now - heard > self.patience:
                    if answer is _Answer.NONE:
                        self._silent_at = now
                    raise SilentServerError(f"the server has not answered for {now - heard:.0f} s")
                elif not question and now - max(heard, asked) > min(1, self.patience / 6):
                    question, asked = self._ask_in_background(pid), now
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value

    def _ask_in_background(self, pid: int | None) -> Future[_Answer]:
        question: Future[_Answer] = Future()
        threading.Thread(target=lambda: question.set_result(self._ask(pid)), daemon=True).start()
        return question

    def _ask(self, pid: int | None) -> _Answer:
        try:
            with psycopg.connect(autocommit=True, **self._options) as connection:
                at_work = pid is None or connection.execute(_AT_WORK, [pid]).fetchone()
            return _Answer.AT_WORK if at_work else _Answer.CONNECTION_LOST
        except psycopg.errors.ConnectionTimeout:
            return _Answer.NONE
        except psycopg.Error as error:
            # A server that is full turns the question away, and may well be working.
            _log.debug("the server did not say what it is doing: %s", error)
            address = {k: v for k, v in self._options.items() if isinstance(v, str | int)}
            ping = psycopg.pq.PGconn.ping(make_conninfo("", **address).encode())
            there = ping in (psycopg.pq.Ping.OK, psycopg.pq.Ping.REJECT)
            return _Answer.AT_WORK if there else _Answer.NONE


class _Connection(psycopg.Connection[tuple[Any, ...]]):
    server: _Server
    pid: int | None = None  # of its session in the server, where that is known

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        """All of psycopg's traffic on an open connection passes through here."""
        try:
            return super().wait(self.server.watch(gen, self.pid), *arguments, **options)
        except SilentServerError as error:
            _log.info("closing a connection to the store: %s", error)
            self.pgconn.finish()
            raise
