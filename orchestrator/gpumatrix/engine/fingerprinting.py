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
from gpumatrix.model import Device, Facts, Fingerprint, Target
from gpumatrix.model import messages as m
from gpumatrix.model.fingerprint import Difference
from gpumatrix.node.agent.trees import digest_of

_log = logging.getLogger(__name__)

_LIBRARIES = ("torch", "triton", "cuda", "rocm")
#: Ends the name of a package whose version a worker has read from the module itself.
AS_IMPORTED = " as imported"
#: A resumed run may be given another timeout.
TIMEOUT = Difference("arguments", "timeout")


def rules_in_force(matrix: Matrix) -> str:
    """Their digest."""
    in_force = [rule.as_json() for rule in matrix.rules if not rule.expired(date.today())]
    return digest_of(json.dumps(in_force, sort_keys=True, default=str))


def completed(
    found: Fingerprint, launch: m.Launch, device: Device, facts: Facts, rules: str
) -> Fingerprint:
    """What a node has ``found``, with the arguments and the card. The files are left to add."""
    imported = {n + AS_IMPORTED: v for n, v in facts.versions.items() if n in _LIBRARIES}
    how = (launch.launcher, launch.command, launch.gpus)
    arguments = {
        "pytest arguments": digest_of(launch.arguments),
        "setup": digest_of(launch.setup),
        **({"launcher or command": digest_of(how)} if any(how[:2]) else {}),
        TIMEOUT.name: f"{launch.timeout:g}",
        "rules": rules,
    }
    return dataclasses.replace(
        found,
        arguments=arguments,
        packages={**found.packages, **imported},
        driver={"card": device.name, "arch": facts.arch or "", "version": facts.driver or ""},
    )


class Fingerprinter:
    """Serves one job, and passes each distinct fingerprint of a target to ``keep``."""

    def __init__(
        self, watch: TreeWatch, matrix: Matrix, keep: Callable[[Target, Fingerprint], None]
    ) -> None:
        self._watch, self._keep = watch, keep
        #: Each gives further entries for the ``arguments`` of a worker.
        self.sources: list[Callable[[m.Launch, Device], Mapping[str, str]]] = []
        self._rules = rules_in_force(matrix)
        self._seen: dict[Target, list[Fingerprint]] = defaultdict(list)

    def add(self, launch: m.Launch, device: Device, ready: m.Ready) -> None:
        self._watch.collected(launch.target)
        if ready.fingerprint is None:
            return
        found = completed(ready.fingerprint, launch, device, ready.facts, self._rules)
        arguments = dict(found.arguments)
        for source in self.sources:
            arguments |= source(launch, device)
        tree = self._tree
        whole = dataclasses.replace(
            found, tree=tree.tree, ignored=tree.ignored, arguments=arguments
        )
        if whole not in self._seen[launch.target]:
            _log.debug("%s has a new fingerprint, on %s", launch.target, device.node)
            self._seen[launch.target].append(whole)
            self._keep(launch.target, whole)

    @cached_property
    def _tree(self) -> Fingerprint:
        return self._watch.snapshot.fingerprint()
