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
    for lost in down.values():
        print(printable(f"{lost.name}: not in use: {lost.reason}"))
    if json:
        devices = [dataclasses.asdict(device) for device in registry]
        simulated = any(device.simulated for device in registry)
        content = {"format": 1, "simulated": simulated, "devices": devices}
        files.write(json, [json_format.dumps(content, indent=2), "\n"])
