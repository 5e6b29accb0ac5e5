"""Turns what a worker writes into records for the driver's terminal, as it comes."""

from __future__ import annotations

import codecs
from collections.abc import Callable

from gpumatrix.model.files import Printed
from gpumatrix.model.messages import Event, Recorded, Start
from gpumatrix.text import size

_MOST_BYTES = 64 << 20


class LiveOutput:
    """Where there are secrets, only whole lines are sent, so that none is cut in two."""

    def __init__(self, start: Start, emit: Callable[[Event], None]) -> None:
        self._worker, self._emit = start.worker, emit
        self._by_lines = bool(start.launch.secrets or start.launch.launcher)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._room = _MOST_BYTES
        self._held: list[str] = []

    def add(self, data: bytes) -> None:
        if self._room < 0:
            return
        self._room -= len(data)
        text = self._decoder.decode(data)
        if self._room < 0:
            self._held, text = [], f"\n[... the output past {size(_MOST_BYTES)} is left out ...]\n"
        cut = text.rfind("\n") + 1 if self._by_lines else len(text)
        if cut:
            self._held.append(text[:cut])
            self._send()
        self._held.append(text[cut:])

    def close(self) -> None:
        if any(self._held):
            self._held.append("\n")
            self._send()

    def _send(self) -> None:
        text, self._held = "".join(self._held), []
        self._emit(Recorded(self._worker, (Printed(text),)))
