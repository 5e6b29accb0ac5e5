"""Shows what tests print, in a run that was asked to with ``-s``."""

from __future__ import annotations

from collections.abc import Callable

from gpumatrix.engine.recorders import Recorder
from gpumatrix.model import Device
from gpumatrix.model.files import Printed
from gpumatrix.model.messages import Launch


class LiveRelay(Recorder):
    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show

    def take(self, launch: Launch, device: Device, record: object) -> None:
        if isinstance(record, Printed):
            self._show(record.text)
