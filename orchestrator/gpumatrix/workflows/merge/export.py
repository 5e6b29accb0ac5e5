"""A job's side: its stored run, written as a bundle."""

from __future__ import annotations

import dataclasses
import logging
import re
from collections.abc import Collection
from pathlib import Path

from gpumatrix.analysis.verdict import unfinished
from gpumatrix.engine import Session
from gpumatrix.engine.plan import make_plan
from gpumatrix.engine.snapshot import NOT_FILES, is_code
from gpumatrix.model import Run, Verdict
from gpumatrix.store.inputs import reused_counts
from gpumatrix.workflows.merge.archive import write_bundle
from gpumatrix.workflows.merge.coverage import concerns, is_judged_anew
from gpumatrix.workflows.merge.expected import alpha_share, expected_by, matrix_digest
from gpumatrix.workflows.merge.manifest import Asked, Manifest, Part
from gpumatrix.workflows.merge.sections import SECTIONS

_log = logging.getLogger(__name__)

_is_built = re.compile(r"\.(pyd|so(\.\d+)*|ptx|cubin|hsaco)$").search


def export(session: Session, run: Run, path: Path, unaffected: Collection[str] = ()) -> None:
    """``unaffected`` names the suites that a gate has left out because the change spares them."""
    request, store = session.request, session.store
    asked = {f.name for f in dataclasses.fields(Asked)} & run.request.keys()
    tree = session.snapshot.fingerprint().tree
    manifest = Manifest(
        run=dataclasses.replace(run, id=0, request={}, rules=()),
        asked=Asked(**{name: run.request[name] for name in asked}),
        rules=list(run.rules),  # type: ignore[arg-type]
        tree={name: digest for name, digest in tree.items() if _is_source(name)},
        matrix=matrix_digest(request.root, session.matrix),
        narrowed=make_plan(request, session.matrix).narrowed,
        parts=_parts(session, run),
        expected=expected_by(session, run),
        unaffected=sorted(unaffected),
        sources={source: store.run(source).uuid for source in reused_counts(store, run.id)},
        alpha_share=alpha_share(session, run),
    )
    write_bundle(path, manifest, {s.name: s.read(store, run.id) for s in SECTIONS})
    _log.info("run %d is written to the bundle %s", run.id, path)


def _is_source(name: str) -> bool:
    """Jobs leave their logs, bundles and builds in a checkout, so those are not compared."""
    return name in NOT_FILES or bool(is_code(name) and not _is_built(name))


def _parts(session: Session, run: Run) -> list[Part]:
    store, sharding = session.store, session.sharding
    plan = store.plan(run.id)
    left = unfinished(plan, store.counts_by_target(run.id))
    reasons = [each for each in store.incidents(run.id) if each.effect is Verdict.INCOMPLETE]
    # A gate that was stopped with failures unjudged has every result, and no incident.
    stopped = run.interrupted or (run.verdict is Verdict.INCOMPLETE and not (reasons or left))
    reasons = [each for each in reasons if not is_judged_anew(each)]
    return [
        Part(
            target,
            sharding.shard_of(target),
            planned,
            sharding.divisions.get(target),
            not (stopped or target in left or any(concerns(each, target) for each in reasons)),
        )
        for target, planned in plan.items()
    ]
