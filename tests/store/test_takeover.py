import dataclasses

import pytest

from gpumatrix.errors import StoreError
from gpumatrix.model import Fingerprint, Incident, IncidentKind, Run, Target
from gpumatrix.store import Store
from gpumatrix.store.fingerprints import add_fingerprint, fingerprints_of
from tests.store.samples import result

TARGET = Target("unit", "default", "H100")


def test_one_driver_takes_a_run_over_and_the_old_one_can_write_no_more(location):
    with Store.open(location) as old, Store.open(location) as new, Store.open(location) as late:
        seen = old.begin_run(Run(heartbeat=1766734512.1234567))
        assert new.take_over(seen, dataclasses.replace(seen, heartbeat=2e9))
        assert not late.take_over(seen, dataclasses.replace(seen, heartbeat=3e9))
        for write in (
            lambda store: store.update_run(seen),
            lambda store: store.record(seen.id, [result()]),
            lambda store: store.set_planned(seen.id, "unit", "H100", 1),
            lambda store: store.add_incidents(seen.id, [Incident(IncidentKind.NOTE, "x")]),
            lambda store: add_fingerprint(store, seen.id, TARGET, Fingerprint()),
        ):
            with pytest.raises(StoreError, match="resumed elsewhere"):
                write(old)
            write(new)


def test_a_plan_and_its_fingerprints_come_back_as_they_were(any_store):
    run, other = any_store.begin_run(Run()), TARGET._replace(hardware="L4")
    any_store.set_planned(run.id, "unit", "H100", 3)
    any_store.plan_targets(run.id, [TARGET, other])
    assert any_store.plan(run.id) == {TARGET: 3, other: None}
    fingerprint = Fingerprint(tree={"odd\udcff\0name": "1"}, packages={"torch": "2.11"})
    for _ in range(2):
        add_fingerprint(any_store, run.id, TARGET, fingerprint)
    assert fingerprints_of(any_store, run.id) == {TARGET: [fingerprint]}
