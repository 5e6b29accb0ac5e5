"""Checks whether this machine is fit to be a node. It starts no Ray and changes no setting."""

from __future__ import annotations

import os
import platform
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from gpumatrix.compat import StrEnum
from gpumatrix.devices import canary, cgroup, discovery
from gpumatrix.devices.inventory import SIMULATE_VARIABLE
from gpumatrix.devices.vendor import describe, optional
from gpumatrix.errors import GpumatrixError
from gpumatrix.matrix import Matrix
from gpumatrix.matrix.hardware import split_part
from gpumatrix.model import Device
from gpumatrix.model.secrets import Secrets
from gpumatrix.node.agent import caches, lease_manager
from gpumatrix.node.agent.leases import Lease, Rank, try_lock
from gpumatrix.node.process.commands import Completed, run_command
from gpumatrix.node.process.reaper import python_command
from gpumatrix.text import count, size

_SECONDS = 55.0
_COUNTER_SECONDS = 15.0
_KERNEL_SECONDS = 20.0
_LEAST_FREE = 1 << 30
_PACKAGES = ("gpumatrix", "ray", "pytest", "torch", "triton", "nvidia-ml-py", "amdsmi", "pyzes")
_SHOWN = (*discovery.MASK_VARIABLES, "CUDA_DEVICE_ORDER", "ZE_FLAT_DEVICE_HIERARCHY")
_DRIVER_FILES = {"nvidia": "/dev/nvidiactl", "amd": "/dev/kfd", "intel": "/dev/dri"}
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|KEY|AUTH|_URL$|PROXY", re.I)
_UUID = re.compile(r"\b([0-9a-f]{8})(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{8})\b", re.I)
_TRY_LOCK = "import fcntl, sys; fcntl.flock(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)"


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"  # also a check that was not made, where runs can do without it
    PROBLEM = "problem"


class Check(NamedTuple):
    status: Status
    subject: str
    text: str


def examine_node(matrix: Matrix, environ: Mapping[str, str] = os.environ) -> list[Check]:
    """All checks, within about a minute. Their texts hold nothing private."""
    deadline = time.monotonic() + _SECONDS
    found = discovery.search(environ, "gpu", wary=True)
    with ThreadPoolExecutor(max(1, min(len(found.devices), cgroup.cores()))) as threads:
        of_devices = threads.map(
            lambda device: _guarded(device.id, _device, device, matrix, environ, deadline),
            found.devices,
        )
        checks = [
            *_machine(),
            *_discovery(found, environ),
            *_masks(found, environ),
            *(check for own in of_devices for check in own),
            *_guarded("locks", _locks, lease_manager.machine_leases(environ)),
            *_guarded("caches", _caches, environ),
        ]
    return _without_secrets(checks, environ)


def _guarded(subject: str, checks: Callable[..., Iterator[Check]], *more: object) -> list[Check]:
    made: list[Check] = []
    try:
        made.extend(checks(*more))
    except (OSError, GpumatrixError, subprocess.SubprocessError) as error:
        made.append(Check(Status.PROBLEM, subject, describe(error)))
    return made


def _machine() -> Iterator[Check]:
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    room = f"{count(cgroup.cores(), 'core')}, {cgroup.memory() / 2**30:.0f} GiB"
    yield Check(Status.OK, "machine", f"{system}, {room}")
    versions = {name: _version(name) for name in _PACKAGES}
    known = [f"{name} {version}" for name, version in versions.items() if version]
    yield Check(Status.OK, "software", ", ".join([f"Python {platform.python_version()}", *known]))


def _version(package: str) -> str | None:
    return optional(lambda: metadata.version(package))


def _discovery(found: discovery.Discovery, environ: Mapping[str, str]) -> Iterator[Check]:
    for problem in found.problems:
        yield Check(Status.PROBLEM, "discovery", problem)
    if environ.get(SIMULATE_VARIABLE):
        text = f"{SIMULATE_VARIABLE} is set, so runs take this node's devices for simulated ones"
        yield Check(Status.WARNING, "discovery", text)
    if found.devices:
        yield Check(Status.OK, "discovery", count(len(found.devices), "device"))
    elif not found.problems:
        yield Check(Status.WARNING, "discovery", "no GPU is visible, so this node counts as cpu")
        for name, file in _DRIVER_FILES.items():
            if os.path.exists(file):
                library = discovery.VENDORS[name].library
                text = f"{file} exists; {name} cards need the Python package {library}"
                yield Check(Status.WARNING, "discovery", text)


def _masks(found: discovery.Discovery, environ: Mapping[str, str]) -> Iterator[Check]:
    given = [f"{name}={environ[name]}" for name in _SHOWN if name in environ]
    yield Check(Status.OK, "masks", " ".join(given) or "none is set")
    for remark in found.remarks:
        yield Check(Status.PROBLEM, "masks", remark)
    if "ROCR_VISIBLE_DEVICES" in environ and "HIP_VISIBLE_DEVICES" not in environ:
        text = "on AMD, `ray start` refuses ROCR_VISIBLE_DEVICES without HIP_VISIBLE_DEVICES"
        yield Check(Status.WARNING, "masks", text)
    kinds = {device.name for device in found.devices if device.vendor == "nvidia"}
    kinds = {split_part(name)[0] for name in kinds}
    if len(kinds) > 1 and environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        text = "the cards differ; without CUDA_DEVICE_ORDER=PCI_BUS_ID other jobs renumber them"
        yield Check(Status.WARNING, "masks", text)


def _device(
    device: Device, matrix: Matrix, environ: Mapping[str, str], deadline: float
) -> Iterator[Check]:
    details = [
        device.name,
        device.arch,
        device.memory and f"{device.memory / 2**30:.0f} GiB",
        device.driver and f"driver {device.driver}",
        device.one_process and "one process at a time",
    ]
    text = ", ".join(str(detail) for detail in details if detail)
    yield Check(Status.OK, device.id, f"{matrix.identify(device).name} ({text})")
    health = discovery.health(device, environ, _COUNTER_SECONDS)
    for status, form, texts in (
        (Status.PROBLEM, "{}", health.problems),
        (Status.WARNING, "not checked: {}", health.unchecked),
        (Status.WARNING, "not checked, since it has none: {}", health.unsupported),
        (Status.OK, "{}", health.passed),
    ):
        if texts:
            yield Check(status, device.id, form.format("; ".join(texts)))
    rank = Rank(0, time.time_ns())
    lease = Lease(lease_manager.machine_leases(environ), device.uuid or device.id, rank)
    try:
        if deadline - time.monotonic() < _KERNEL_SECONDS:
            text = "no kernel was run: the minute is over; check fewer devices, under a mask"
            yield Check(Status.WARNING, device.id, text)
        elif lease.try_to_take():
            yield from _kernels(device, discovery.with_mask(environ, [device]), deadline)
        else:
            yield Check(Status.WARNING, device.id, "no kernel was run: a run has leased it")
    finally:
        lease.release()


def _kernels(device: Device, env: Mapping[str, str], deadline: float) -> Iterator[Check]:
    def run(module: str, *arguments: str) -> Completed:
        command = [*python_command(f"gpumatrix.devices.{module}"), *arguments]
        return run_command(command, env, "/", max(_KERNEL_SECONDS, deadline - time.monotonic()))

    def check(done: Completed) -> Check:
        if done.code == 0:
            return Check(Status.OK, device.id, done.last_line)
        if done.code == canary.INCONCLUSIVE:
            return Check(Status.PROBLEM, device.id, f"no kernel was run: {done.last_line}")
        return Check(Status.PROBLEM, device.id, f"a kernel {done.problem}: {done.last_line}")

    if device.vendor == "nvidia":
        yield check(run("canary", str(device.uuid)))
    if device.vendor != "nvidia" or _version("torch"):
        yield check(run("torch_canary", str(device.vendor)))


def _locks(folder: Path) -> Iterator[Check]:
    Lease(folder, "doctor", Rank(0, 0))  # makes the folder as a run would
    yield _lock_check("locks", folder)
    if folder.stat().st_mode & 0o777 != 0o777:
        yield Check(Status.WARNING, "locks", f"other users' runs cannot lease in {folder}")


def _lock_check(subject: str, folder: Path) -> Check:
    """A lock must keep another process out, and let it in afterwards."""
    with tempfile.NamedTemporaryFile(dir=folder, prefix="doctor-") as file:
        command = [sys.executable, "-S", "-c", _TRY_LOCK, file.name]
        fd = try_lock(Path(file.name))
        codes = [subprocess.call(command, stderr=subprocess.DEVNULL, timeout=_COUNTER_SECONDS)]
        if fd is not None:
            os.close(fd)
        codes += [subprocess.call(command, stderr=subprocess.DEVNULL, timeout=_COUNTER_SECONDS)]
    if fd is not None and codes == [1, 0]:
        return Check(Status.OK, subject, f"locks in {folder} keep other processes out")
    return Check(Status.PROBLEM, subject, f"file locks do not work in {folder}")


def _caches(environ: Mapping[str, str]) -> Iterator[Check]:
    cache = caches.cache_folder(environ)
    caches.kernel_cache_limit(environ)
    if (locks := _lock_check("caches", cache)).status is Status.PROBLEM:
        yield locks
    kernels = {
        n: environ.get(n) or path for n, path in caches.kernel_caches(environ, cache).items()
    }
    for name, folder in {"GPUMATRIX_CACHE": str(cache), **kernels}.items():
        yield from _guarded("caches", _folder, name, Path(folder).absolute())


def _folder(name: str, folder: Path) -> Iterator[Check]:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    with tempfile.TemporaryFile(dir=existing) as file:
        file.write(b"\0")
    free = shutil.disk_usage(existing).free
    status = Status.OK if free >= _LEAST_FREE else Status.PROBLEM
    yield Check(status, "caches", f"{name}: {folder} is writable, with {size(free)} free")
    if os.statvfs(existing).f_flag & os.ST_NOEXEC:
        yield Check(Status.PROBLEM, "caches", f"{folder} is mounted noexec: no kernel would load")


def _without_secrets(checks: Sequence[Check], environ: Mapping[str, str]) -> list[Check]:
    """Libraries' errors are quoted, and paths name people. UUIDs are cut to their beginnings."""
    secrets = Secrets(
        {n: text for n, text in environ.items() if _SECRET_NAME.search(n) and len(text) >= 8}
    )
    home, user = environ.get("HOME", "").rstrip("/"), environ.get("USER", "")
    names = {user: "USER", environ.get("LOGNAME", ""): "USER", socket.gethostname(): "HOST"}

    def hide(text: str) -> str:
        text = _UUID.sub(r"\1...", secrets.hide(text))
        text = re.sub(rf"(?<![\w/]){re.escape(home)}\b", "~", text) if home else text
        for name, stand_in in names.items():
            if name:  # only inside paths: a host may be called "gpu"
                text = re.sub(rf"(?<=[/_]){re.escape(name)}\b", stand_in, text)
        return text

    return [check._replace(text=hide(check.text)) for check in checks]
