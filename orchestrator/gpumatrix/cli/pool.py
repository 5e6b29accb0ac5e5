"""``gpumatrix pool``."""

import dataclasses
import json as json_format
from pathlib import Path
from typing import Annotated

import typer

from gpumatrix.cli import options, run_options
from gpumatrix.errors import UsageError


def pool(
    matrix: options.MatrixFile = None,
    address: run_options.Address = None,
    simulate: run_options.Simulate = None,
    json: options.JsonFile = None,
    doctor: Annotated[
        bool, typer.Option("--doctor", help="Check this machine, and print a report to pass on.")
    ] = False,
) -> None:
    """List the pool's nodes and devices, or check this node."""
    if doctor:
        if simulate:
            raise UsageError("--doctor checks this machine's real devices", "leave out --simulate")
        _doctor(matrix, json, address)
        return
    from gpumatrix.engine import Request, Session
    from gpumatrix.report import files
    from gpumatrix.text import count, printable

    if json:
        files.check_writable("--json", json)
    request = Request(matrix=matrix, address=address, simulate=simulate, suites=["default"])
    with Session(request, with_store=False) as session:
        registry, down = session.pool_state.registry, dict(session.pool_state.down)
    for name in sorted({device.node for device in registry}):
        node = registry.nodes[name].inventory
        print(printable(f"{name}: {count(node.cores, 'core')}, {node.memory >> 30} GiB"))
        for device in (device for device in registry if device.node == name):
            details = [
                device.name,
                registry.facts_of(device).arch,
                device.memory and f"{device.memory / 2**30:.0f} GiB",
                device.driver and f"driver {device.driver}",
                count(device.workers, "worker"),
            ]
            text = ", ".join(str(detail) for detail in details if detail)
            print(printable(f"  {device.id}  {device.hardware}  ({text})"))
        for problem in node.problems:
            print(printable(f"  {problem}"))
    for lost in down.values():
        print(printable(f"{lost.name}: not in use: {lost.reason}"))
    if json:
        devices = [dataclasses.asdict(device) for device in registry]
        simulated = any(device.simulated for device in registry)
        content = {"format": 1, "simulated": simulated, "devices": devices}
        files.write(json, [json_format.dumps(content, indent=2), "\n"])


def _doctor(matrix: Path | None, json: Path | None, address: str | None) -> None:
    from gpumatrix.matrix import load_matrix
    from gpumatrix.report import files
    from gpumatrix.text import count, printable
    from gpumatrix.workflows.doctor import Status, examine_node

    if json:
        files.check_writable("--json", json)
    checks = examine_node(load_matrix(matrix))
    width = max(len(check.subject) for check in checks)
    for status, subject, text in checks:
        word = status.upper() if status is Status.PROBLEM else status
        print(printable(f"{word:<7}  {subject:<{width}}  {text}"))
    problems, warnings = (
        sum(check.status is status for check in checks)
        for status in (Status.PROBLEM, Status.WARNING)
    )
    print(f"\n{count(problems, 'problem')}, {count(warnings, 'warning')}")
    if address:  # it may come from the environment
        print("Only this machine was checked. Run the command on each node of the cluster.")
    if json:
        content = {"format": 1, "checks": [check._asdict() for check in checks]}
        files.write(json, [json_format.dumps(content, indent=2), "\n"])
    if problems:
        raise typer.Exit(1)
