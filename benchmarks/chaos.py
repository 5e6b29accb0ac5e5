"""2,000 tests on four simulated kinds of hardware, while processes, agents and nodes are killed.

    python benchmarks/chaos.py [--seed N] [--kills N]

Everything runs in network namespaces of its own, with no way out. One node lives in a second
namespace and is cut off from the rest for a while. Needs unshare, ip and nft.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.clusters import Cluster, command_of
from tests.projects import Project, wait_until

KINDS = ("L4", "H100", "B200", "MI300")
TESTS = 2000
NEAR, FAR = "10.77.0.1", "10.77.0.2"
PARTITION_SECONDS = 45
SUITE = f"""
import ctypes, time, pytest

@pytest.mark.parametrize("n", range({TESTS}))
def test_n(n, hardware):
    (NOTES / "begun").touch()
    time.sleep(0.1)
    if n == 1234 and hardware == "MI300":
        ctypes.string_at(0)
    assert n % 400 != {KINDS}.index(hardware)
"""


def truth(number: int, hardware: str) -> str:
    if (number, hardware) == (1234, "MI300"):
        return "crashed"
    return "failed" if number % 400 == KINDS.index(hardware) else "passed"


def shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)


def add_far_node(cluster: Cluster, stack: contextlib.ExitStack) -> None:
    holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
    stack.enter_context(holder)
    namespace = f"/proc/{holder.pid}/ns/net"
    wait_until(lambda: os.readlink(namespace) != os.readlink("/proc/self/ns/net"))
    shell(f"ip link set far netns {holder.pid}")

    def from_there() -> None:  # a thread's namespace is its own, and its children's
        with open(namespace) as file:
            assert ctypes.CDLL(None).setns(file.fileno(), 0) == 0
        shell(f"ip link set lo up; ip address add {FAR}/24 dev far; ip link set far up")
        cluster.add_node("far", "H100=1", ip=FAR)

    stack.enter_context(ThreadPoolExecutor(1)).submit(from_there).result()


class Chaos:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self._cluster, self._random = cluster, random.Random(seed)
        self._numbers = itertools.count()
        self._nodes: dict[str, str] = {}
        self.done: Counter[str] = Counter()
        for kind in KINDS:
            self._add(kind)

    def strike(self) -> None:
        node = self._random.choice(list(self._nodes))
        (target,) = self._random.choices(["test process", "agent", "node"], [80, 14, 6])
        if target == "node":
            self._cluster.kill_node(node)
            self._add(self._nodes.pop(node))
        else:
            # A fork server, its guards and their workers have one command line.
            mark = "forkserver" if target == "test process" else "ray::AgentActor"
            victims = [p for p in self._cluster.processes(node) if mark in command_of(p)]
            try:
                self._random.choice(victims).kill()
            except (IndexError, psutil.Error):
                return
        self.done[target] += 1

    def _add(self, kind: str) -> None:
        name = f"{kind}-{next(self._numbers)}"
        self._cluster.add_node(name, f"{kind}=2")
        self._nodes[name] = kind


def wreak(project: Project, cluster: Cluster, seed: int, kills: int) -> Any:
    chaos = Chaos(cluster, seed)
    running = project.start("--hardware", ",".join(KINDS), "--wait", 300)
    wait_until((project.notes / "begun").exists)
    cut_at, cut = time.monotonic() + 15, False
    while running.process.poll() is None:
        time.sleep(0.7)
        if chaos.done.total() < kills:
            chaos.strike()
        if cut != (cut_at < time.monotonic() < cut_at + PARTITION_SECONDS):
            cut = not cut
            drop = "".join(
                f"chain {hook} {{ type filter hook {hook} priority 0; {side} near drop; }}; "
                for hook, side in (("input", "iifname"), ("output", "oifname"))
            )
            shell(f"nft 'table inet cut {{ {drop} }}'" if cut else "nft delete table inet cut")
    print(f"killed: {dict(chaos.done)}; one partition of {PARTITION_SECONDS} s")
    assert chaos.done.total() >= kills, "the run ended before the chaos did"
    return running.wait()


def audit(ran: Any) -> bool:
    seen = Counter((r["test"], r["hardware"]) for r in ran.results)
    planned = {(f"test_chaos.py::test_n[{n}]", kind) for n in range(TESTS) for kind in KINDS}
    wrong, doubled = [], [pair for pair, times in seen.items() if times > 1]
    for result in ran.results:
        counted = [attempt for attempt in result["attempts"] if not attempt["discounted"]]
        if result["outcome"] != truth(int(result["params"].get("n", -1)), result["hardware"]):
            wrong.append(result)
        elif result["outcome"] == "passed" and len(counted) != 1:
            doubled.append(result)
    lost = planned - seen.keys()
    cut_off = any("node far" in incident["message"] for incident in ran.incidents("node_lost"))
    print(
        f"simulated hardware; {dict(Counter(r['outcome'] for r in ran.results))}, exit {ran.code}"
    )
    print(f"lost {len(lost)}, doubled {len(doubled)}, misblamed {len(wrong)}", *wrong[:3])
    print(f"the cut-off node was given up: {cut_off}; {ran.out.splitlines()[-1]}")
    return cut_off and not (lost or doubled or wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kills", type=int, default=110)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        command = ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv, "--inside"]
        os.execvp(command[0], command)
    shell(
        "ip link set lo up; ip link add near type veth peer name far;"
        f"ip address add {NEAR}/24 dev near; ip link set near up"
    )
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        cluster = stack.enter_context(Cluster(Path(folder, "nodes"), NEAR))
        add_far_node(cluster, stack)
        project = stack.enter_context(contextlib.closing(Project(Path(folder))))
        project.write({"test_chaos.py": SUITE}).join(cluster)
        sound = audit(wreak(project, cluster, options.seed, options.kills))
    sys.exit(not sound)


if __name__ == "__main__":
    main()
