"""Ray clusters on loopback for runs to join. Each node is a process tree of its own."""

import psutil

from gpumatrix.devices.inventory import SIMULATE_VARIABLE
from gpumatrix.pool.private import NAME_LABEL, RAY_SETTINGS, PrivateRay


class Cluster:
    def __init__(self, cache, ip="127.0.0.1"):
        self._cache, self._ip = str(cache), ip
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

    def add_node(self, name, devices=None, gpus=0, ip=None):
        """``devices`` as for --simulate; ``gpus`` is what Ray is told."""
        env = {"GPUMATRIX_CACHE": f"{self._cache}/{name}"}
        env |= {SIMULATE_VARIABLE: devices} if devices else {}
        settings = {"labels": {NAME_LABEL: name}, "num_gpus": gpus, "env_vars": env}
        place = {"gcs_address": self.address, "node_ip_address": ip or self._ip}
        self._nodes[name] = PrivateRay([{**place, **settings}])
        self._nodes[name].address()
        return self

    def kill_node(self, name):
        self._nodes.pop(name).close()

    def kill_head(self):
        processes = psutil.Process(self._head.pid).children(recursive=True)
        next(process for process in processes if process.name() == "gcs_server").kill()

    def processes(self, name):
        return psutil.Process(self._nodes[name].pid).children(recursive=True)

    def agents(self, name):
        return [p for p in self.processes(name) if command_of(p).startswith("ray::AgentActor")]


def command_of(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""
