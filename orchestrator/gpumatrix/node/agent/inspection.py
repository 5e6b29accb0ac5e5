"""Whether a device is sound, by its error counts and by a canary."""

from __future__ import annotations

from collections.abc import Sequence

from gpumatrix.devices.discovery import uncorrected_ecc_errors, with_mask
from gpumatrix.model import Device
from gpumatrix.model.messages import Inspect
from gpumatrix.node.agent.host import Host
from gpumatrix.node.process.commands import run_command
from gpumatrix.node.process.reaper import python_command
from gpumatrix.text import count, first_line

_CANARY_TIMEOUT = 120.0


def examine(host: Host, command: Inspect, cards: Sequence[Device]) -> str | None:
    """What is wrong with the device, if anything. Blocks while the canary runs."""
    if cards and (errors := uncorrected_ecc_errors(cards[0])):
        return f"it has had {count(errors, 'uncorrected ECC error')}"
    if command.canary and command.launch:
        argv = ["sh", "-c", command.canary]
        env = host.environment(command.launch, cards)
        cwd = host.local(command.launch.source).root
    elif cards and cards[0].vendor == "nvidia" and not cards[0].one_process:
        argv = python_command("gpumatrix.devices.canary")
        env, cwd = with_mask(host.environ, cards), "/"
    else:
        return None
    done = run_command(argv, {**env, "GPUMATRIX_DEVICE": command.device}, cwd, _CANARY_TIMEOUT)
    last_words = first_line(done.output.strip().rpartition("\n")[2])
    return done.problem and f"its canary {done.problem}{last_words and ': '}{last_words}"
