"""Joins what a test process says of itself with what the driver knows, into a ``Fingerprint``."""

from __future__ import annotations

import dataclasses
import json
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import date
from functools import cached_property

from gpumatrix.engine.tree_watch import TreeWatch
from gpumatrix.matrix import Matrix
from gpumatrix.model import Device, Fingerprint, Target
from gpumatrix.model import messages as m
from gpumatrix.model.fingerprint import Difference
from gpumatrix.node.agent.trees import digest_of

_log = logging.getLogger(__name__)

_LIBRARIES = ("torch", "triton", "cuda", "rocm")
#: A resumed run may be given another timeout.
TIMEOUT = Difference("arguments", "timeout")


class Fingerprinter:
    """Serves one job, and passes each distinct fingerprint of a target to ``keep``."""

    def __init__(
        self, watch: TreeWatch, matrix: Matrix, keep: Callable[[Target, Fingerprint], None]
    ) -> None:
        self._watch, self._keep = watch, keep
        #: Each gives further entries for the ``arguments`` of a worker.
        self.sources: list[Callable[[m.Launch, Device], Mapping[str, str]]] = []
        in_force = [rule.as_json() for rule in matrix.rules if not rule.expired(date.today())]
        self._rules = digest_of(json.dumps(in_force, sort_keys=True, default=str))
        self._seen: dict[Target, list[Fingerprint]] = defaultdict(list)

    def add(self, launch: m.Launch, device: Device, ready: m.Ready) -> None:
        self._watch.collected(launch.target)
        if ready.fingerprint is None:
            return
        facts = ready.facts
        imported = {f"{n} as imported": v for n, v in facts.versions.items() if n in _LIBRARIES}
        how = (launch.launcher, launch.command, launch.gpus)
        arguments = {
            "pytest arguments": digest_of(launch.arguments),
            "setup": digest_of(launch.setup),
            **({"launcher or command": digest_of(how)} if any(how[:2]) else {}),
            TIMEOUT.name: f"{launch.timeout:g}",
            "rules": self._rules,
        }
        for source in self.sources:
            arguments |= source(launch, device)
        whole = dataclasses.replace(
            ready.fingerprint,
            tree=self._tree.tree,
            ignored=self._tree.ignored,
            arguments=arguments,
            packages={**ready.fingerprint.packages, **imported},
            driver={"card": device.name, "arch": facts.arch or "", "version": facts.driver or ""},
        )
        if whole not in self._seen[launch.target]:
            _log.debug("%s has a new fingerprint, on %s", launch.target, device.node)
            self._seen[launch.target].append(whole)
            self._keep(launch.target, whole)

    @cached_property
    def _tree(self) -> Fingerprint:
        return self._watch.snapshot.fingerprint()
