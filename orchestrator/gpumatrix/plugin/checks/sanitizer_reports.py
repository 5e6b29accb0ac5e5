"""Reads what compute-sanitizer prints. There is no I/O here."""

from __future__ import annotations

import re
from collections.abc import Iterable

from gpumatrix.plugin.checks.base import Found

#: The kernels with planted bugs are named so, and then numbered.
PLANTED = "gpumatrix_planted_"

_PREFIX = "========="
_MOST_KEPT, _MOST_LINES = 5, 12
_HARMLESS = re.compile(r"COMPUTE-SANITIZER|\w+ SUMMARY|Program hit|(?i:warning): (Race|\(Warp)")
_PLACE = re.compile(
    r"\bat (?:(?P<kernel>.+?)[+:]0x[0-9a-f]+(?: in (?P<line>.+?))?"
    r"|0x[0-9a-f]+ in (?:(?P<old_line>.+?:\d+):)?(?P<old_kernel>.+?))"  # before CUDA 12.3
    r"(?: \[\d+ hazards?\])?$"
)


class Reports:
    """Takes the log's lines as they come. ``root`` is left out of the paths in messages."""

    def __init__(self, root: str) -> None:
        self._root = root.rstrip("/") + "/"
        self._lines: list[str] = []  # of the report that is being printed
        self._bugs: dict[str, str] = {}
        self._troubles: list[str] = []
        #: The highest number of a planted bug that has been reported.
        self.planted = 0

    def add(self, lines: Iterable[str]) -> None:
        for line in lines:
            text = line.rstrip().removeprefix(_PREFIX)
            if not text.startswith("  "):
                self._close()
            if text and len(self._lines) < _MOST_LINES:
                self._lines.append(text[1:] if text.startswith(" ") else text)
            if (place := _PLACE.search(text)) and (own := re.search(rf"{PLANTED}(\d+)", place[0])):
                self.planted = max(self.planted, int(own[1]))

    def take(self) -> tuple[Found | None, str]:
        """The bugs so far, and whatever else the tool has complained of."""
        # The rest of a planted bug's report may be on its way, even its kernel's name.
        unnamed = len(self._lines) == 1 and self._lines[0].startswith("Invalid")
        if not (unnamed or any(PLANTED in line for line in self._lines)):
            self._close()
        bugs, troubles = self._bugs, self._troubles
        self._bugs, self._troubles = {}, []
        found = Found("\n".join(sorted(bugs)), "\n\n".join(bugs.values())) if bugs else None
        return found, "\n".join(troubles)

    def _close(self) -> None:
        lines, self._lines = self._lines, []
        if not lines or _HARMLESS.match(lines[0]) or any(PLANTED in line for line in lines):
            return
        if message := self._message(lines):
            if len(self._bugs) < _MOST_KEPT:
                self._bugs.setdefault(message, "\n".join(lines))
        elif len(self._troubles) < _MOST_KEPT:
            self._troubles.append(lines[0])

    def _message(self, lines: list[str]) -> str | None:
        """Without threads and addresses. None for a report that names no place in a kernel."""
        parts, placed = [], False
        for line in map(str.strip, lines):
            if (place := _PLACE.search(line)) and "Frame" not in line.partition(":")[0]:
                kernel = place["kernel"] or place["old_kernel"]
                source = (place["line"] or place["old_line"] or "").removeprefix(self._root)
                at = f" at {source}" if source else ""
                parts.append(f"{line[: place.start()]}in {kernel}{at}")
                placed = True
            elif not parts:
                parts.append(line)
        is_access = lines[0].startswith("Invalid")
        return " ".join(parts).removeprefix("Error: ") if placed or is_access else None
