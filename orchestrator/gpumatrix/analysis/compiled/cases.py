"""Groups records into cases: one launch of a kernel, with the configs that it may choose from."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gpumatrix.model.autotune import Autotune
from gpumatrix.model.compiled import CONFIG_DEFAULTS, Config, KernelSource
from gpumatrix.model.compiling import Specialisation, Variables
from gpumatrix.model.kernels import KernelId

# Beside those that every config has, these are options which autotuners vary.
_TUNED_OPTIONS = ("maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack")


@functools.lru_cache(4096)
def kernel_of(functions: str) -> KernelId:
    first = json.loads(functions)[0]
    return KernelId(first["module"], first["name"])


class Recorded(NamedTuple):
    """A test's use of one specialisation."""

    specialisation: Specialisation
    test: str
    policies: tuple[Autotune, ...]  # those under which the test needs it
    autotune: Autotune  # of the run that recorded it

    @property
    def kernel(self) -> KernelId:
        return kernel_of(self.specialisation.functions)

    @property
    def files(self) -> set[str]:
        return {each["file"] for each in json.loads(self.specialisation.functions)}


@dataclasses.dataclass(frozen=True)
class Case:
    """Two are equal if they compile to the same code, whichever tree or record they come from."""

    kernel: KernelId
    content: str
    arguments: str  # JSON, without what a config sets
    variables: Variables
    choices: frozenset[Config]
    #: The recording card's choice, if it is known, and then the others, the smallest first.
    configs: tuple[Config, ...] = dataclasses.field(compare=False)
    has_every_config: bool = dataclasses.field(compare=False)
    recorded: Specialisation = dataclasses.field(compare=False)
    tests: frozenset[str] = dataclasses.field(compare=False)

    def specialisation(self, config: Config) -> Specialisation:
        given = json.loads(self.recorded.arguments)
        places = {name: (place,) for place, name in enumerate(given["signature"])}
        constants = {tuple(path): value for path, value in given["constants"]}
        options = json.loads(self.arguments)["options"]
        for name, value in config:
            if name not in places:
                options[name] = value
            elif given["signature"][name] == "constexpr":
                constants[places[name]] = value
        given.update(constants=sorted(constants.items()), options=options)
        return self.recorded._replace(arguments=json.dumps(given))

    @property
    def size(self) -> float:
        """A guess at how much of a card it needs: by its constants, and its tensors' types."""
        given = json.loads(self.arguments)
        kinds = [kind for kind in given["signature"].values() if str(kind).startswith("*")]
        bits = [int(found[0]) for kind in kinds if (found := re.search(r"\d+", kind))]
        return _product(value for _, value in given["constants"]) * max(1, sum(bits))


def cases_of(records: Sequence[Recorded], sources: Mapping[str, KernelSource]) -> list[Case]:
    """For the records whose kernels the tree has."""
    launches: dict[tuple[KernelId, str, str, Variables], list[tuple[Recorded, Config]]]
    launches = defaultdict(list)
    timed: dict[tuple[KernelId, str], set[Config]] = defaultdict(set)
    by_kernel = _by_kernel(records)
    for kernel, uses in by_kernel.items():
        varied = _varied(uses)
        for use in uses:
            if not (source := sources[use.specialisation.functions]).problem:
                names = source.tuned_names if source.is_tuned else varied
                arguments, config = _split(use.specialisation.arguments, names)
                key = kernel, source.content, arguments, use.specialisation.variables
                launches[key].append((use, config))
                timed[kernel, source.content].add(config)
    cases = []
    for key, launch in launches.items():
        uses = [use for use, _ in launch]
        source, own = sources[uses[0].specialisation.functions], {c for _, c in launch}
        listed = None if source.is_pruned else source.configs
        configs = set(listed or (own if source.is_pruned else timed[key[:2]]))
        won = [config for use, config in launch if Autotune.RECORDED in use.policies]
        ordered = sorted(configs, key=lambda config: (config not in won, _demand(config)))
        seen = uses if source.is_pruned else by_kernel[key[0]]
        is_whole = listed or not source.is_tuned or any(u.autotune is Autotune.FULL for u in seen)
        tests = frozenset(use.test for use in uses)
        recorded = uses[0].specialisation
        cases.append(Case(*key, frozenset(configs), (*ordered,), bool(is_whole), recorded, tests))
    return sorted(cases, key=lambda case: (case.kernel, -case.size, case.arguments))


def counterparts(case: Case, others: Iterable[Case]) -> list[Case]:
    """Those cases of another tree that are the nearest to being the same launch."""
    found = [other for other in others if other.kernel == case.kernel]
    found = [other for other in found if other.arguments == case.arguments] or found
    found = [other for other in found if other.variables == case.variables] or found
    found = [other for other in found if other.recorded[0] == case.recorded[0]] or found
    return [other for other in found if other.tests & case.tests] or found


def describe(config: Config) -> str:
    """ "BK=64, num_stages=2, num_warps=4"."""
    return ", ".join(f"{n}={value}" for n, value in config if (n, value) != ("num_ctas", 1))


def _by_kernel(records: Iterable[Recorded]) -> dict[KernelId, list[Recorded]]:
    found = defaultdict(list)
    for record in records:
        found[record.kernel].append(record)
    return found


def _varied(uses: Sequence[Recorded]) -> frozenset[str] | None:
    """For an autotuner that is no decorator: what differs between a config and the next one timed.

    None if no config was timed.
    """
    pairs = [
        (_constants(before), _constants(after))
        for before, after in itertools.pairwise(uses)
        if before.test == after.test and Autotune.FIRST not in after.policies
        if Autotune.RECORDED not in after.policies or Autotune.RECORDED not in before.policies
    ]
    return frozenset(n for a, b in pairs for n in a if a[n] != b.get(n)) if pairs else None


def _constants(use: Recorded) -> dict[str, Any]:
    given = json.loads(use.specialisation.arguments)
    names = list(given["signature"])
    return {names[path[0]]: value for path, value in given["constants"] if len(path) == 1}


def _split(arguments: str, tuned: frozenset[str] | None) -> tuple[str, Config]:
    given, config = json.loads(arguments), {}
    del given["strict"]
    if tuned is not None:
        # A record leaves out the options that are its own backend's defaults.
        usual = CONFIG_DEFAULTS | ({"num_stages": 2} if given["target"][0] == "hip" else {})
        options, names = given["options"], list(given["signature"])
        config = {name: options.pop(name, default) for name, default in usual.items()}
        config |= {name: options.pop(name) for name in _TUNED_OPTIONS if name in options}
        for path, value in list(given["constants"]):
            if names[path[0]] in tuned and len(path) == 1 and not isinstance(value, dict):
                config[names[path[0]]] = value
                given["constants"].remove([path, value])
    return json.dumps(given), tuple(sorted(config.items()))


def _demand(config: Config) -> tuple[float, int, str]:
    """Small blocks and few stages need the least shared memory, and 4 warps seldom spill."""
    warps = dict(config).get("num_warps")
    blocks = _product(value for name, value in config if name != "num_warps")
    return blocks, abs(warps - 5) if isinstance(warps, int) else 0, str(config)


def _product(values: Iterable[object]) -> float:
    return math.prod(float(value) for value in values if type(value) is int and value > 1)
