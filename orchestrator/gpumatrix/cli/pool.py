"""``gpumatrix pool``."""

import dataclasses
import json as json_format

from gpumatrix.cli import options, run_options


def pool(
    matrix: options.MatrixFile = None,
    address: run_options.Address = None,
    simulate: run_options.Simulate = None,
    json: options.JsonFile = None,
) -> None:
    """List the pool's nodes and devices."""
    from gpumatrix.engine import Request, Session
    from gpumatrix.report import files
    from gpumatrix.text import count, printable

    if json:
        files.check_writable("--json", json)
    request = Request(matrix=matrix, address=address, simulate=simulate, suites=["default"])
    with Session(request, with_store=False) as session:
        roster, down = session.site.roster, dict(session.site.down)
    for name, node in sorted(roster.inventories.items()):
        print(printable(f"{name}: {count(node.cores, 'core')}, {node.memory >> 30} GiB"))
        for member in (member for member in roster if member.device.node == name):
            device = member.device
            details = [
                device.name,
                member.facts.arch,
                device.memory and f"{device.memory / 2**30:.0f} GiB",
                device.driver and f"driver {device.driver}",
                count(member.slots, "worker"),
            ]
            text = ", ".join(str(detail) for detail in details if detail)
            print(printable(f"  {device.id}  {device.hardware}  ({text})"))
    for lost in down.values():
        print(printable(f"{lost.name}: not in use: {lost.reason}"))
    if json:
        devices = [{**dataclasses.asdict(m.device), "workers": m.slots} for m in roster]
        simulated = any(member.device.simulated for member in roster)
        content = {"format": 1, "simulated": simulated, "devices": devices}
        files.write(json, [json_format.dumps(content, indent=2), "\n"])
