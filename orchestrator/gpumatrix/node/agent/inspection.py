"""Whether a device is sound, by its error counts and by a canary."""

from __future__ import annotations

from collections.abc import Sequence

from gpumatrix.devices import discovery
from gpumatrix.devices.canary import INCONCLUSIVE
from gpumatrix.devices.vendor import Health
from gpumatrix.model import Device
from gpumatrix.model.messages import Inspect, Inspected
from gpumatrix.node.agent.host import Host
from gpumatrix.node.process.commands import run_command
from gpumatrix.node.process.reaper import python_command

_CANARY_TIMEOUT = 120.0


def examine(host: Host, command: Inspect, cards: Sequence[Device]) -> Inspected:
    """What is wrong with the device, and what could not be checked. Blocks meanwhile."""
    health = discovery.health(cards[0], host.environ) if cards else Health()
    if not health.problems:
        health |= _canary(host, command, discovery.still_named(cards))
    return Inspected(command.device, "; ".join(health.problems) or None, health.unchecked)


def _canary(host: Host, command: Inspect, cards: Sequence[Device]) -> Health:
    if command.canary and command.launch:
        argv = ["sh", "-c", command.canary]
        env = host.environment(command.launch, cards)
        cwd = host.local(command.launch.source).root
    elif cards and cards[0].vendor == "nvidia" and not cards[0].one_process:
        argv = python_command("gpumatrix.devices.canary")
        env, cwd = discovery.with_mask(host.environ, cards), "/"
    else:
        return Health()
    done = run_command(argv, {**env, "GPUMATRIX_DEVICE": command.device}, cwd, _CANARY_TIMEOUT)
    if done.code == INCONCLUSIVE and not command.canary:
        return Health(unchecked=(f"the canary ({done.last_line})",))
    if done.problem:
        last_words = done.last_line and f": {done.last_line}"
        return Health(problems=(f"its canary {done.problem}{last_words}",))
    return Health()
