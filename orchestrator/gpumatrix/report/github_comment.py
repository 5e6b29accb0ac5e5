"""Keeps one comment on a pull request up to date, through GitHub's REST API."""

from __future__ import annotations

import itertools
import json
import re
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from typing import Any

from gpumatrix.errors import GpumatrixError, UsageError
from gpumatrix.model import Run
from gpumatrix.model.tracks import Track
from gpumatrix.text import first_line

_FLAG = "--github-comment"
_PER_PAGE = 100
_TIMEOUT_SECONDS = 20
_HINTS = {
    401: "check GITHUB_TOKEN",
    403: "the job needs `pull-requests: write`, which a fork's pull request never gets",
    404: "check GITHUB_REPOSITORY and the pull request's number, and that the token may see it",
}


@dataclass(frozen=True)
class PullRequest:
    """Where to comment. ``of`` raises ``UsageError``, and ``show`` raises ``GpumatrixError``."""

    api: str
    repository: str
    number: int
    token: str = field(repr=False)

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> PullRequest | None:
        """From the variables of GitHub Actions. None in a job that is for no pull request."""
        repository = environ.get("GITHUB_REPOSITORY", "")
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
            raise UsageError(f"{_FLAG}: GITHUB_REPOSITORY is {repository!r}", "give OWNER/NAME")
        token = (environ.get("GITHUB_TOKEN") or "").strip()
        if not (token and token.isascii() and token.isprintable()):
            hint = "give the step `env: {GITHUB_TOKEN: '${{ github.token }}'}`"
            raise UsageError(f"{_FLAG}: GITHUB_TOKEN holds no token", hint)
        api = (environ.get("GITHUB_API_URL") or "https://api.github.com").rstrip("/")
        if not api.startswith(("https://", "http://")):
            raise UsageError(f"{_FLAG}: GITHUB_API_URL is {api!r}, which is no URL")
        number = _number(environ)
        return None if number is None else cls(api, repository, number, token)

    def show(self, run: Run, markdown: str, *, needs_attention: bool) -> None:
        """Update the comment of the run's profile. A first one is posted only if it is needed."""
        mark = f"<!-- gpumatrix {Track.of(run).profile.encode().hex()} -->\n"
        issues, content = f"/repos/{self.repository}/issues", {"body": mark + markdown}
        try:
            marked = (c for c in self._comments() if (c.get("body") or "").startswith(mark))
            own = next(filter(self._is_own, marked), None)
            if own:
                self._call("PATCH", f"{issues}/comments/{int(own['id'])}", content)
            elif needs_attention:
                self._call("POST", f"{issues}/{self.number}/comments", content)
        except urllib.error.HTTPError as error:
            error.close()
            raise self._error(f"{error.code} {error.reason}", _HINTS.get(error.code)) from None
        except (
            OSError,
            HTTPException,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
        ) as error:
            raise self._error(first_line(str(error))) from None

    def _error(self, cause: str, hint: str | None = None) -> GpumatrixError:
        return GpumatrixError(f"cannot comment on {self.repository}#{self.number}: {cause}", hint)

    def _comments(self) -> Iterator[dict[str, Any]]:
        address = f"/repos/{self.repository}/issues/{self.number}/comments?per_page={_PER_PAGE}"
        for page in itertools.count(1):
            comments = self._call("GET", f"{address}&page={page}")
            yield from comments
            if len(comments) < _PER_PAGE:
                return

    def _is_own(self, comment: Mapping[str, Any]) -> bool:
        """Anybody can write our mark. A job's token belongs to a bot, and has no /user."""
        author = comment.get("user") or {}
        try:
            return bool(author.get("login") == self._call("GET", "/user")["login"])
        except urllib.error.HTTPError as error:
            if error.code != 403:
                raise
            error.close()
            return author.get("type") == "Bot"

    def _call(self, method: str, address: str, content: object = None) -> Any:
        headers = {
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
            "User-Agent": "gpumatrix",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        data = None if content is None else json.dumps(content).encode()
        request = urllib.request.Request(self.api + address, data, headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            return json.load(response)


def _number(environ: Mapping[str, str]) -> int | None:
    if given := environ.get("GPUMATRIX_PULL_REQUEST", "").strip():
        if not re.fullmatch("[0-9]{1,9}", given):
            raise UsageError(f"{_FLAG}: GPUMATRIX_PULL_REQUEST is {given!r}, which is no number")
        return int(given)
    if found := re.match("refs/pull/([0-9]+)/", environ.get("GITHUB_REF", "")):
        return int(found[1])
    if not (path := environ.get("GITHUB_EVENT_PATH")):
        return None
    try:
        event = json.loads(Path(path).read_bytes())
        after = event.get("workflow_run", {}).get("pull_requests") or [None]
        pull_request = event.get("pull_request") or after[0]
        return int(pull_request["number"]) if pull_request else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"{_FLAG}: cannot read the event in {path}: {error}") from None
