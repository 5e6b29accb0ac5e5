"""How many results the driver and the store take in a second, and in how much memory.

    python benchmarks/driver_scale.py [--tests 100000] [--seconds 0.001]

The session, scheduler, rules and SQLite store are real. Ray and pytest are not: simulated agents
answer at once, through pickle as real ones do, and their work is counted against the driver.
Tests claim to take ``--seconds``, which sets the size of batches; one in 200 fails.
"""

from __future__ import annotations

import argparse
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from gpumatrix import Outcome, Request
from gpumatrix.cli.publish import Outputs, publish
from gpumatrix.devices.inventory import Inventory
from gpumatrix.engine import Session
from gpumatrix.model import Device, controller
from gpumatrix.model import messages as m
from gpumatrix.pool.events import NodeUp

KINDS = ("L4", "H100", "B200", "MI300")


class SimulatedPool:
    def __init__(self, tests: int, seconds: float) -> None:
        self._tests, self._seconds = tests, seconds

    def connect(self, priority: int, tell: Callable[[Any], None]) -> Any:
        def send(commands: list[m.Command]) -> None:
            events = [
                e for command in pickle.loads(pickle.dumps(commands)) for e in self._do(command)
            ]
            tell(pickle.loads(pickle.dumps(events)))

        for kind in KINDS:
            devices = tuple(Device(f"{kind}:{n}", kind, kind, n, simulated=True) for n in range(8))
            tell(NodeUp(kind, Inventory(kind, 64, 1 << 40, devices), send))
        return mock.NonCallableMock(pending=set, digest_of=lambda *_: None, demand=lambda _: None)

    def close(self) -> None:
        """Nothing was started."""

    def _do(self, command: m.Command) -> Iterator[m.Event]:
        match command:
            case m.Acquire(device, ticket):
                yield m.Leased(device, ticket)
            case m.Inspect():
                yield m.Inspected(command.device, None)
            case m.Prepare(worker):
                yield m.Recorded(worker, ())
            case m.Start(worker, role=m.Role.CONTROLLER):
                yield m.Told(worker, controller.Opened(listens=False, coverage=None))
            case m.Start():
                yield m.Ready(command.worker, command.launch.facts)
            case m.Tell(worker, controller.Close()):
                yield from (m.Told(worker, controller.Closed("")), m.Exited(worker))
            case m.Describe(worker):
                yield m.Collected(worker, [self._planned(n) for n in range(self._tests)])
            case m.Recall(worker):
                yield m.Returned(worker, 0)
            case m.Kill(worker):
                yield m.Exited(worker, m.End.STOPPED)
            case m.Assign(worker, tests):
                for test, number in tests:
                    outcome = Outcome.PASSED if number % 200 else Outcome.FAILED
                    message = "" if number % 200 else "AssertionError: not close"
                    yield m.Finished(worker, test, outcome, self._seconds, 0, message, message * 40)
                yield m.BatchWanted(worker) if tests else m.Exited(worker)

    def _planned(self, n: int) -> m.Planned:
        test = f"tests/test_ops_{n // 500}.py::test_matmul[float16-{n}]"
        return m.Planned(test, n, {"dtype": "torch.float16", "size": str(n)})


def measure(tests: int, seconds: float) -> None:
    pool = mock.patch("gpumatrix.engine.session.Pool", lambda *_: SimulatedPool(tests, seconds))
    with (
        tempfile.TemporaryDirectory() as folder,
        pool,
        Session(Request(root=Path(folder))) as session,
    ):
        began = time.perf_counter()
        run = session.execute()
        ran = time.perf_counter() - began
        publish(session.store, run.id, Outputs(markdown=Path(folder, "run.md")), console=False)
        reported = time.perf_counter() - began - ran
        results = sum(counts.total() for counts in session.store.counts(run.id).values())
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"simulated agents: {results:,} results in {ran:.1f} s, {results / ran:,.0f} a second; "
        f"summary {reported:.1f} s; at most {memory:.0f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=100_000, help="on each of four kinds")
    parser.add_argument("--seconds", type=float, default=0.001)
    parser.add_argument("--once", action="store_true", help="not a tenth of the size first")
    options = parser.parse_args()
    if options.once:
        return measure(options.tests, options.seconds)
    for tests in (options.tests // 10, options.tests):
        sizes = [f"--tests={tests}", f"--seconds={options.seconds}"]
        subprocess.run([sys.executable, __file__, *sizes, "--once"], check=True)


if __name__ == "__main__":
    main()
