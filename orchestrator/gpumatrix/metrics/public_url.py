"""The address at which people open the pages, for the links in alerts."""

from __future__ import annotations

import os
import re
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

from gpumatrix.errors import UsageError
from gpumatrix.metrics.catalogue import Sample, sample
from gpumatrix.store.labels import LONGEST_LABEL
from gpumatrix.store.location import redact

VARIABLE = "GPUMATRIX_PUBLIC_URL"
# No user, query or fragment, and nothing that would end a link in a message.
_URL = re.compile(r"https?://[\w.:\[\]-]+(/[\w.~%/+=,:-]*)?", re.ASCII | re.IGNORECASE)


class PublicUrl(NamedTuple):
    url: str  # without a slash at its end
    given: bool = True  # False for a guess, which an alert uses only if it finds no other

    @classmethod
    def choose(cls, option: str | None = None) -> PublicUrl | None:
        """From ``--public-url``, or else from the variable. Raises ``UsageError``."""
        text = (option or os.environ.get(VARIABLE, "")).strip()
        if not text:
            return None
        try:
            parts = urlsplit(text)
            valid = _URL.fullmatch(text) and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or len(text) > LONGEST_LABEL:
            raise UsageError(
                f"{'--public-url' if option else VARIABLE} {redact(text)}: not the pages' address",
                "give one such as https://ci.example.org/gpumatrix, without a password or a query, "
                f"in at most {LONGEST_LABEL} characters",
            )
        return cls(text.rstrip("/"))

    @classmethod
    def guess(cls, address: str, host: str) -> PublicUrl:
        """For a server with this ``--host``, which its own machine reaches at ``address``."""
        if host in ("", "0.0.0.0", "::"):
            address = f"{socket.gethostname()}:{address.rpartition(':')[2]}"
        return cls(f"http://{address}", given=False)

    def sample(self, profile: str) -> Sample:
        return sample("pages_url", int(self.given), profile, self.url)
