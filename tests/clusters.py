"""Ray clusters on loopback for runs to join. Each node is a process tree of its own."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

from gpumatrix.devices.inventory import SIMULATE_VARIABLE
from gpumatrix.pool.private import NAME_LABEL, RAY_SETTINGS, PrivateRay
from tests.projects import ONLY_XDIST, clean_environment, wait_until
from tests.store.servers import free_port, running


class Cluster:
    def __init__(self, cache, ip="127.0.0.1", all_plugins=False):
        self._cache, self._ip = str(cache), ip
        self._variables = {} if all_plugins else ONLY_XDIST
        self._head = PrivateRay([{"num_cpus": 0, "node_ip_address": ip}])
        self._nodes = {}
        self.address = self._head.address()
        self.environment = dict(RAY_SETTINGS)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for name in list(self._nodes):
            self.kill_node(name)
        self._head.close()

    def add_node(self, name, devices=None, gpus=0, ip=None, masks=None):
        """``devices`` as for --simulate; ``gpus`` is what Ray is told."""
        env = {"GPUMATRIX_CACHE": f"{self._cache}/{name}", **self._variables, **(masks or {})}
        env |= {SIMULATE_VARIABLE: devices} if devices else {}
        settings = {"labels": {NAME_LABEL: name}, "num_gpus": gpus, "env_vars": env}
        place = {"gcs_address": self.address, "node_ip_address": ip or self._ip}
        self._nodes[name] = PrivateRay([{**place, **settings}])
        self._nodes[name].address()
        return self

    def cache_of(self, name):
        return Path(self._cache, name)

    def kill_node(self, name):
        self._nodes.pop(name).close()

    def kill_head(self):
        processes = psutil.Process(self._head.pid).children(recursive=True)
        next(process for process in processes if process.name() == "gcs_server").kill()

    def processes(self, name):
        return psutil.Process(self._nodes[name].pid).children(recursive=True)

    def agents(self, name):
        return [p for p in self.processes(name) if command_of(p).startswith("ray::AgentActor")]


@contextmanager
def started_by_ray(folder, devices, gpus):
    """One node as a team would start it, by `ray start`, but kept from calling out."""
    port, log = free_port(), folder / "ray.log"
    with tempfile.TemporaryDirectory(dir="/tmp") as home, log.open("w") as output:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks the cloud
        options = {
            "port": port,
            "node-ip-address": "127.0.0.1",
            "num-cpus": 1,
            "num-gpus": gpus,
            "resources": '{"TPU": 0}',  # Ray would ask the cloud about what looks like a TPU
            "include-dashboard": "false",
            "object-store-memory": 200 << 20,
            "dashboard-agent-listen-port": free_port(),
            "min-worker-port": 0,
            "max-worker-port": 0,
            "temp-dir": home,
        }
        env = {**clean_environment(), **RAY_SETTINGS, "HOME": home, "PYTHONUNBUFFERED": "1"}
        env |= {SIMULATE_VARIABLE: devices, "GPUMATRIX_CACHE": str(folder / "node")}
        command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block"]
        command += [f"--{name}={value}" for name, value in options.items()]
        streams = {"stdout": output, "stderr": subprocess.STDOUT}
        with running(command, env=env, **streams) as node:
            wait_until(lambda: node.poll() is not None or "--block" in log.read_text())
            assert node.poll() is None, log.read_text()
            try:
                yield SimpleNamespace(address=f"127.0.0.1:{port}", environment=dict(RAY_SETTINGS))
            finally:  # Ray's own shutdown takes seconds, and leaves helpers behind
                ours = psutil.Process(node.pid).children(recursive=True)
                node.kill()
                for process in ours:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                psutil.wait_procs(ours, 1)


def command_of(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""
