"""A session's part of a run that is spread over separate jobs."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gpumatrix.analysis.shards import Checksum, Shard, divide, first_shard
from gpumatrix.engine.targets import Targets
from gpumatrix.matrix import Suite
from gpumatrix.model import ResultKey, Target
from gpumatrix.model.messages import Planned

if TYPE_CHECKING:
    from gpumatrix.store import Store

_log = logging.getLogger(__name__)


class Division(NamedTuple):
    """What a shard collected of a target, and which of that was its own to run."""

    collected: Checksum
    own: Checksum


class Sharding:
    """Without ``--shard`` it leaves everything to this session."""

    def __init__(self, shard: Shard, suites: Mapping[str, Suite]) -> None:
        self.shard, self._suites = shard, suites
        self._durations: dict[Target, Mapping[str, float]] = {}
        self.divisions: dict[Target, Division] = {}
        #: The collected tests that other shards run.
        self.elsewhere: set[ResultKey] = set()
        #: The targets of which other shards run some or all.
        self.shared: set[Target] = set()

    def shard_of(self, target: Target) -> Shard:
        """A command's tests are not known before it has run, so one shard gets all of them."""
        suite = self._suites.get(target.suite)
        return Shard() if suite and suite.command else self.shard

    def narrow(self, targets: Targets) -> None:
        """Leave out the targets that another shard runs whole."""
        whole = (target for target in targets.planned if self.shard_of(target) != self.shard)
        others = {t for t in whole if first_shard(t, self.shard.total) != self.shard.number}
        self.shared |= others
        targets.chosen = [target for target in targets.chosen if target not in others]
        targets.planned = [target for target in targets.planned if target not in others]

    def select(
        self, store: Store, simulated: bool, target: Target, tests: Sequence[Planned]
    ) -> list[Planned]:
        """This shard's tests, in their order. A second call gives the same."""
        from gpumatrix.store.shard_queries import settled_durations

        number, total = self.shard_of(target)
        if total == 1:
            return list(tests)
        if target not in self._durations:
            run_id, self._durations[target] = settled_durations(store, target, simulated)
            by = f"the durations of run {run_id}" if run_id else "the number of tests"
            _log.info("%s is divided into %d shards by %s", target, total, by)
        shards = divide(tests, self._durations[target], total, first_shard(target, total))
        own = [test for test in tests if shards[test.id] == number]
        self.divisions[target] = Division(Checksum.of(shards), Checksum.of(t.id for t in own))
        self.elsewhere |= {ResultKey(target, test) for test, n in shards.items() if n != number}
        if len(own) < len(tests):
            self.shared.add(target)
        return own
