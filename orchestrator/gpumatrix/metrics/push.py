"""Sends one run's figures to a Pushgateway, for machines that do not outlive their run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from http.client import HTTPException
from urllib.parse import unquote, urlsplit

from prometheus_client import push_to_gateway
from prometheus_client.exposition import basic_auth_handler

from gpumatrix.errors import GpumatrixError, UsageError
from gpumatrix.metrics import catalogue, figures
from gpumatrix.metrics.catalogue import Families, Sample
from gpumatrix.metrics.public_url import PublicUrl
from gpumatrix.model import Run, Track
from gpumatrix.store import Store
from gpumatrix.store.location import redact
from gpumatrix.store.overview_queries import tracks
from gpumatrix.workflows import history

_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Pushgateway:
    """Where to push. ``parse`` raises ``UsageError``, and ``push`` raises ``GpumatrixError``."""

    url: str
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    pages: PublicUrl | None = None

    @classmethod
    def parse(cls, text: str) -> Pushgateway:
        try:
            parts = urlsplit(text if "://" in text else f"http://{text}")
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or "@" in parts.path or parts.query or parts.fragment:
            raise UsageError(f"--pushgateway {redact(text)}: not a URL", "such as http://HOST:9091")
        url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        pages = PublicUrl.choose()
        if parts.username is None:
            return cls(url, pages=pages)
        return cls(url, unquote(parts.username), unquote(parts.password or ""), pages)

    def push(self, store: Store, run: Run) -> None:
        """Replace the figures of this run's profile, and of no other."""
        profile = str(tracks(store).label(run))
        group = {"profile": profile}
        samples = [
            *figures.of_run(store, run, profile),
            *figures.owned(store, run, profile),
            *figures.of_last_run(store, run, profile),
            *figures.benchmarks(
                store, run, profile, history.benchmark_states(store, Track.of(run))
            ),
            *([self.pages.sample(profile)] if self.pages else []),
        ]
        self._put(group, catalogue.capped(samples))
        # A group of its own outlasts failing runs, also those whose store knows no success.
        if success := list(figures.last_success(store, run, profile)):
            self._put(group | {"kept": "success"}, success)

    def _put(self, group: dict[str, str], samples: Iterable[Sample]) -> None:
        handler = partial(basic_auth_handler, username=self.user, password=self.password)
        try:
            push_to_gateway(
                self.url, "gpumatrix", Families.of(samples), group, _TIMEOUT_SECONDS, handler
            )
        except (OSError, HTTPException, ValueError) as error:
            raise GpumatrixError(f"cannot push to {self.url}: {error}") from None
