"""Ctrl-C and SIGTERM."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def on_stop_signal(action: Callable[[], None]) -> Iterator[None]:
    """Only the main thread can take signals; elsewhere they stay the caller's matter."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # Under nohup a closed terminal is no reason to stop.
    ignored = {signal.SIGHUP} if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else set()
    before = {n: signal.signal(n, lambda *_: action()) for n in _SIGNALS if n not in ignored}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def raise_interrupt() -> None:
    raise KeyboardInterrupt
