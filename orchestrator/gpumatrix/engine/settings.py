"""What a target's suite, variant and hardware amount to together."""

from __future__ import annotations

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from gpumatrix.errors import UsageError
from gpumatrix.matrix import Hardware, Matrix, Suite, Variant, references
from gpumatrix.model import Device, Incident, IncidentKind, Target
from gpumatrix.model.checks import Check
from gpumatrix.model.secrets import SHORTEST, Secrets
from gpumatrix.node.agent.trees import digest_of

_log = logging.getLogger(__name__)

#: Finds in a setup command that it installs the project into the interpreter's environment.
installs_project = re.compile(
    r"""\bpip3?\ install\b (?![^;&|]*\ (?:--target|-t|--prefix)\b) [^;&|]*\ ["']?\.(?:$|[\s;&\["'])
    | \bsetup\.py\ (?:install|develop)\b""",
    re.VERBOSE,
).search
IN_PLACE_HINT = (
    "install once with `pip install -e .`, and let setup build inside the tree, "
    "as `python setup.py build_ext --inplace` does"
)

# Hiding these would only spoil the paths in tracebacks and reports.
_NO_SECRETS = {"HOME", "USER", "PWD", "TMPDIR", "PATH", "PYTHONPATH", "LD_LIBRARY_PATH"}
_NO_SECRETS |= {"CUDA_HOME", "VIRTUAL_ENV", "CONDA_PREFIX"}


class Settings(NamedTuple):
    """Those of one target. A variant's word wins over a suite's, and that over the hardware's."""

    suite: Suite
    python: str | None
    args: tuple[str, ...]
    env: Mapping[str, str]  # with the values of secrets
    secrets: Secrets
    build: str  # equal for targets whose setup builds the same; empty if any tree will do
    notes: tuple[str, ...]  # for the user
    own_tree: bool = False  # even if no other target builds
    check: Check | None = None


class JobSettings:
    """The settings of a job's targets.

    Making one raises ``UsageError`` for a secret that is not set, and for builds that cannot be
    kept apart. ``checkout`` is given where the tests run on this machine, with its variables.
    """

    def __init__(
        self,
        matrix: Matrix,
        suites: Mapping[str, Suite],
        variants: Mapping[str, Variant],
        targets: Collection[Target],
        devices: Iterable[Device],
        *,
        checkout: Path | None,
        judged_by: Matrix | None = None,
    ) -> None:
        self._matrix = matrix
        self.packages = (judged_by or matrix).asked_packages
        # Where tests inherit every variable, they can also print another target's secret.
        names = references.names_in_matrix(matrix) if checkout else ()
        self._inherited = {name: os.environ[name] for name in names if name in os.environ}
        self._of = {t: self._combine(t, suites[t.suite], variants[t.variant]) for t in targets}
        self._of = {t: _with_own_artifacts(t, one, len(targets)) for t, one in self._of.items()}
        commands = [t for t, one in self._of.items() if one.suite.command and not one.suite.setup]
        for target in commands if len(commands) > 1 else ():
            if _may_build(self._of[target].suite.command or "", checkout):
                self._of[target] = self._of[target]._replace(build=digest_of(target), own_tree=True)
        builds = {one.build for one in self._of.values() if one.suite.setup}
        #: Whether the targets that build need a tree each.
        self.builds_apart = len(builds) > 1
        if self.builds_apart:
            _log.info("%d builds could collide, so each gets a tree of its own", len(builds))
            self._refuse_shared_installs(devices, checkout)

    def of(self, target: Target) -> Settings:
        return self._of[target]

    def of_canary(self, target: Target) -> Settings:
        return self._combine(target, Suite(target.suite), Variant(target.variant))

    def builds_in_place(self) -> dict[Target, bool]:
        """For each target, whether a setup command may write into the tree that the job names."""
        return {t: bool(one.build) and not self.is_apart(one) for t, one in self._of.items()}

    def is_apart(self, settings: Settings) -> bool:
        """Whether its target works in a copy of the tree."""
        return settings.own_tree or (bool(settings.build) and self.builds_apart)

    @property
    def incidents(self) -> list[Incident]:
        notes = dict.fromkeys(note for settings in self._of.values() for note in settings.notes)
        return [Incident(IncidentKind.NOTE, note) for note in notes]

    def _combine(self, target: Target, suite: Suite, variant: Variant) -> Settings:
        hardware = self._matrix.hardware.get(target.hardware) or Hardware(target.hardware)
        layers = {
            f"variant {variant.name!r}": variant.env,
            f"suite {suite.name!r}": suite.env,
            f"hardware {hardware.name!r}": hardware.env,
        }
        written: dict[str, str] = {}
        env, used, notes = dict[str, str](), dict[str, str](), list[str]()
        for owner, layer in layers.items():
            own = {key: text for key, text in layer.items() if key not in written}
            expanded = references.expand(own, os.environ, owner)
            written |= own
            env |= expanded.env
            used |= expanded.used
            notes += _notes(owner, expanded)
        python = variant.python or hardware.python
        recipe = (suite.setup, python, sorted(written.items()), target.variant, target.hardware)
        return Settings(
            suite,
            python,
            (*suite.args, *variant.args),
            env,
            Secrets({k: v for k, v in (self._inherited | used).items() if k not in _NO_SECRETS}),
            digest_of(recipe) if suite.setup else "",
            tuple(notes),
            check=variant.check,
        )

    def _refuse_shared_installs(self, devices: Iterable[Device], checkout: Path | None) -> None:
        """Trees of their own do not help builds that install into one environment."""
        machines = defaultdict(set)
        for device in devices:
            machines[device.hardware].add("" if checkout else device.node)
        first: dict[tuple[str, str | None], Target] = {}
        for target, settings in self._of.items():
            setup, python = settings.suite.setup, settings.python
            if _is_made_by_setup(python, checkout) or not installs_project(setup or ""):
                continue
            for machine in machines[target.hardware]:
                other = first.setdefault((machine, python), target)
                if self._of[other].build != settings.build:
                    raise UsageError(
                        f"{other} and {target} install the project into the same environment, "
                        f"so each would test the other's build: {setup}",
                        IN_PLACE_HINT,
                    )


def _with_own_artifacts(target: Target, settings: Settings, targets: int) -> Settings:
    """Files in a tree are known to be a target's only if no other target works there."""
    suite, shared = settings.suite, targets > 1
    if not suite.artifacts or installs_project(suite.setup or "") or not (shared or suite.setup):
        return settings
    return settings._replace(build=digest_of((settings.build, target)), own_tree=shared)


def _may_build(command: str, checkout: Path | None) -> bool:
    """Any command may, but for one that only tests a build folder: a copy would lack that."""
    marks = ("CMakeCache.txt", "build.ninja")
    patterns = [f"{folder}{mark}" for folder in ("", "*/", "*/*/") for mark in marks]
    is_built = checkout and any(any(checkout.glob(pattern)) for pattern in patterns)
    return not is_built or bool(re.search(r"\b(c?make|ninja|meson)\b", command))


def _is_made_by_setup(python: str | None, checkout: Path | None) -> bool:
    if not python or os.sep not in python or python.startswith(("/", "~")):
        return False
    return not (checkout and (checkout / python).exists())


def _notes(owner: str, expanded: references.Expanded) -> Iterator[str]:
    for name in expanded.unset:
        yield f"{owner}: {name} is not set here, so its env keeps the text ${{{name}}}"
    for name, value in sorted(expanded.used.items()):
        if 0 < len(value.strip()) < SHORTEST:
            yield f"{name} has under {SHORTEST} characters, so its value is not hidden in output"
