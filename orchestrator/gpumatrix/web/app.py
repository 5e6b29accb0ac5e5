"""From a path to a response. Nothing here writes to the store."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import NamedTuple, Protocol
from urllib.parse import parse_qsl

from gpumatrix.errors import StoreError, UsageError
from gpumatrix.store import Store, artifacts, labels
from gpumatrix.store.versions import NoStoreError
from gpumatrix.text import printable
from gpumatrix.web import (
    compare_page,
    kernel_page,
    minutes_page,
    pool_page,
    rendering,
    rules_page,
    run_pages,
    speed_pages,
)
from gpumatrix.web.rendering import Page
from gpumatrix.web.request import NoRunsError, Request

PAGES: dict[str, Callable[[Request], Page]] = {
    "/": run_pages.matrix,
    "/test": run_pages.test,
    "/rules": rules_page.rules,
    "/runs": run_pages.runs,
    "/compare": compare_page.compare,
    "/gates": run_pages.gates,
    "/gate": run_pages.gate,
    "/benchmarks": speed_pages.benchmarks,
    "/benchmark": speed_pages.benchmark,
    "/kernel": kernel_page.kernel,
    "/pool": pool_page.pool,
    "/minutes": minutes_page.minutes,
}
_FILES = {
    **{f"/static/{name}": "text/css; charset=utf-8" for name in rendering.STYLES},
    **{f"/static/{name}": "text/javascript; charset=utf-8" for name in rendering.SCRIPTS},
    "/static/shapes.js": "text/javascript; charset=utf-8",
}


class Response(NamedTuple):
    status: HTTPStatus
    content_type: str
    body: bytes
    save_as: str | None = None  # a browser is to download it, and not to show it

    @classmethod
    def plain(cls, status: HTTPStatus, text: str) -> Response:
        return cls(status, "text/plain; charset=utf-8", f"{text}\n".encode(errors="replace"))

    @classmethod
    def html(cls, page: Page, status: HTTPStatus = HTTPStatus.OK) -> Response:
        return cls(status, "text/html; charset=utf-8", rendering.render(page).encode())


class Metrics(Protocol):
    """What answers ``/metrics``."""

    content_type: str

    def scrape(self, store: Store | None) -> bytes: ...


class WebApp:
    """Answers a request's path from the store at ``location``. Any thread may call ``get``."""

    def __init__(self, location: str, metrics: Metrics) -> None:
        self._location = location
        self._exporter = metrics
        self._store: Store | None = None
        self._lock = threading.Lock()

    def store(self) -> Store | None:
        """None until the first run has made it."""
        with self._lock:
            if self._store is None:
                try:
                    self._store = Store.open(self._location, create=False)
                except NoStoreError:
                    return None
            return self._store

    def close(self) -> None:
        if self._store:
            self._store.close()

    def get(self, target: str) -> Response:
        path, _, query = target.partition("?")
        if path in _FILES:
            content = (rendering.STATIC / path.removeprefix("/static/")).read_bytes()
            return Response(HTTPStatus.OK, _FILES[path], content)
        try:
            if path == "/metrics":
                body = self._exporter.scrape(self.store())
                return Response(HTTPStatus.OK, self._exporter.content_type, body)
            if path == "/artifact":
                with self._request(query) as request:
                    return _artifact(request)
            if path not in PAGES:
                raise UsageError("there is no such page")
            with self._request(query) as request:
                page = PAGES[path](request)
            return Response.html(page)
        except NoRunsError:
            return _notice(
                HTTPStatus.OK, "No runs yet", "Results appear here once a run has begun."
            )
        except UsageError as error:
            return _notice(HTTPStatus.NOT_FOUND, "Not found", error.message)
        except StoreError as error:
            if path == "/metrics":
                return Response.plain(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
            return _notice(HTTPStatus.SERVICE_UNAVAILABLE, "The store cannot be read", str(error))

    @contextmanager
    def _request(self, query: str) -> Iterator[Request]:
        """All that it reads is of one moment, also while a run is being written."""
        try:
            values = dict(parse_qsl(query, errors="surrogatepass", max_num_fields=50))
        except ValueError:
            raise UsageError("the address is malformed") from None
        if (store := self.store()) is None:
            raise NoRunsError("no store yet")
        with store.transaction(only_reading=True) as store:
            # A link in an alert or in Grafana has only a metric's label, which may be cut short.
            if "test" in values:
                values["test"] = labels.test_of(store, values["test"])
                if "name" in values:
                    values["name"] = labels.measurement_of(store, values["test"], values["name"])
            yield Request(store, values)


def _artifact(request: Request) -> Response:
    """Whatever a test has written is never served as a type that a browser would run."""
    data = artifacts.content(request.store, request.text("sha256"))
    if data is None:
        raise UsageError("there is no such artifact; its run may have been pruned")
    name = printable(request.text("name").rpartition("/")[2]) or "artifact"
    return Response(HTTPStatus.OK, "application/octet-stream", data, name)


def _notice(status: HTTPStatus, title: str, text: str) -> Response:
    values = {"title": title, "text": text, "refresh": status is HTTPStatus.OK}
    return Response.html(Page("notice.html", values), status)
