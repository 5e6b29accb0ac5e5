"""The configs that full runs found best. Only the latest of each key is kept, and never pruned."""

from __future__ import annotations

from collections.abc import Iterable

from sqlalchemy import ColumnElement, and_, select

from gpumatrix.model import RunKind
from gpumatrix.model.kernels import KernelId
from gpumatrix.model.tuning import Winner
from gpumatrix.store import rows
from gpumatrix.store.database import insert_rows
from gpumatrix.store.store import Store
from gpumatrix.store.tables import winners

_c = winners.c


def add_winners(store: Store, run_id: int, found: Iterable[Winner]) -> None:
    """A plain run's replace earlier ones. A gate's are of a change, and only fill gaps."""
    run = store.run(run_id)
    new = {}
    for one in found:
        names = (one.variant, *one.kernel, one.key)
        key = (run.simulated, rows.safe(one.card), rows.digest(*names))
        new[key] = (*key, *map(rows.safe, (*names, one.config)), run_id)
    with store.writing_to(run_id) as connection:
        values = [new[key] for key in sorted(new)]
        if run.kind is RunKind.RUN:
            insert_rows(connection, winners, values, "replace")
        else:
            insert_rows(connection, winners, values, "keep")


def winners_on(store: Store, card: str, simulated: bool) -> list[Winner]:
    """Those of earlier runs come first."""
    return _read(store, and_(_c.simulated == simulated, _c.card == rows.safe(card)))


def winners_of(store: Store, run_id: int) -> list[Winner]:
    """Those that the run found, and no later run has replaced."""
    return _read(store, _c.run_id == run_id)


def _read(store: Store, condition: ColumnElement[bool]) -> list[Winner]:
    query = select(_c.card, _c.variant, _c.module, _c.kernel, _c.key, _c.config).where(condition)
    with store.reading() as connection:
        found = connection.execute(query.order_by(_c.run_id, _c.card, _c.digest))
        return [
            Winner(card, variant, KernelId(module, name), key, config)
            for card, variant, module, name, key, config in found
        ]
