"""The shape of a matrix file. ``python -m gpumatrix.matrix.schema`` prints its JSON Schema."""

from __future__ import annotations

import json
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from gpumatrix import defaults
from gpumatrix.matrix import values as v
from gpumatrix.matrix.source import Problem
from gpumatrix.text import choices_hint


class UnknownKey(Problem):
    def __init__(self, key: str, known: list[str]) -> None:
        hint = choices_hint(key, known)
        if ":" in key:
            hint = "put a space after the colon"
        super().__init__(f"unknown key {v.shown(key)}", hint)
        self.key = key


def _key(description: str, default: Any = None, **options: Any) -> Any:
    return Field(default, description=description, **options)


class _Section(BaseModel):
    # Building the validators once, at the top, halves the time that this module takes to import.
    model_config = ConfigDict(extra="forbid", defer_build=True)
    #: Whether a key without a value is as good as no key.
    blanks_allowed: ClassVar[bool] = True

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {} if data is None else data
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        kept = {key: value for key, value in data.items() if not key.startswith("x-")}
        if unknown := next((key for key in kept if key not in fields), None):
            raise UnknownKey(unknown, list(fields))
        return {
            key: value
            for key, value in kept.items()
            if value is not None or fields[key].is_required() or not cls.blanks_allowed
        }

    def given(self) -> dict[str, Any]:
        """The keys that the file gives, in the order of the fields."""
        return {name: value for name, value in self if name in self.model_fields_set}


class HardwareEntry(_Section):
    """A kind of hardware. What is left out comes from the catalogue, or from the card."""

    vendor: v.Vendor = _key("nvidia, amd or intel. Default: it follows from arch.")
    family: v.Name = _key("A family such as hopper or cdna3. Default: it follows from arch.")
    arch: v.Arch = _key("An architecture such as sm_90 or gfx942. Simulating a card needs it.")
    device_names: v.Texts = _key(
        "Whole words of the driver's name for the card. Default: the entry's name."
    )
    ray_accelerator: v.Text = _key(
        "The value of Ray's label ray.io/accelerator-type, by which --wait asks an autoscaler."
    )
    peak_tflops: dict[v.Name, v.Positive] = _key(
        "Dense peak rates by data type, for the roofline: {fp8: 1979}."
    )
    bandwidth_tbps: v.Positive = _key("The memory bandwidth in TB/s, for the roofline.")
    shared_memory_kib: v.Count = _key("The most shared memory that a block can have, in KiB.")
    python: v.Text = _key("The interpreter that runs tests on this hardware.")
    env: dict[v.Variable, v.Verbatim] = _key("Variables for tests on this hardware.")
    canary: v.Text = _key("A shell command that succeeds on a sound card.")
    workers: v.Count = _key("How many test processes share a device.")


class VariantEntry(_Section):
    """One way to run the suites, such as with a nightly torch or another back end."""

    python: v.Text = _key("The interpreter that runs the tests. Default: the hardware's.")
    env: dict[v.Variable, v.Verbatim] = _key("Variables for the tests of this variant.")
    args: v.Arguments = _key("More arguments for pytest.")


class SuiteEntry(_Section):
    """Tests that are collected and run together."""

    paths: v.Patterns = _key("Folders, files or node ids. Default: pytest's own.")
    kind: v.Kind = _key("test, or benchmark to run each test alone on its device. Default: test.")
    args: v.Arguments = _key("More arguments for pytest.")
    env: dict[v.Variable, v.Verbatim] = _key("Variables for this suite's tests.")
    setup: v.Text = _key("A shell command that runs before the suite, such as a build.")
    timeout: v.Seconds = _key(
        f"The time that one test may take: 90, 90s, 5m or 1h. Default: {defaults.TIMEOUT:g}."
    )
    hardware: v.Names = _key("The suite runs on this hardware only.")
    launcher: v.Arguments = _key("Starts pytest's ranks, such as torchrun --nproc-per-node 2.")
    gpus: v.Count = _key("How many devices the launcher or the command gets. Default: 1.")
    command: v.Text = _key("A shell command in place of pytest. It writes $GPUMATRIX_JUNIT.")
    artifacts: v.InnerPatterns = _key("Patterns of files to bring back from the nodes.")


class ProfileEntry(_Section):
    """A selection of hardware, variants and suites, for --profile."""

    hardware: v.Names = _key("The kinds of hardware to run on. Default: whatever the pool has.")
    suites: v.Names = _key("The suites to run. Default: all.")
    affected: dict[v.Name, v.SomePatterns] = _key(
        "For a gate: by suite, the paths whose change makes it run."
    )
    variants: v.Names = _key("The variants to run. Default: all that the file declares.")
    autotune: v.Tuning = _key(
        "How Triton's autotuners choose a config: full, recorded or first. Default: full."
    )
    reuse: v.Flag = _key("For a gate: do not run a test whose inputs are unchanged.")
    record_inputs: v.Flag = _key("Note what each test depends on, for a gate to reuse.")
    repeat: v.Count = _key("For a gate: run the tests nearest the change so many more times.")
    check_budget: v.Seconds = _key(
        "The GPU time for each built-in variant on each kind of hardware. Default: no limit."
    )
    bisect_budget: v.Seconds = _key(
        "The time after a run for finding the commits behind its new failures and regressions. "
        "Default: none."
    )
    compile_for: v.Names = _key("For a gate: hardware to compile the changed kernels for.")


class TargetConditions(_Section):
    """All keys must hold; a list means any of."""

    blanks_allowed = False  # a forgotten value must not widen a rule to every device

    hardware: v.SomeNames = _key(
        "Names of hardware, from the catalogue or this file, such as H100."
    )
    vendor: v.Vendors = _key("nvidia, amd or intel.")
    family: v.SomeNames = _key("Families of GPUs, such as ada, hopper, blackwell or cdna3.")
    arch: v.Archs = _key("Architectures, such as sm_90, gfx942 or pvc.")
    variant: v.SomeNames = _key("Names of variants.")
    suite: v.SomeNames = _key("Names of suites.")


class Conditions(TargetConditions):
    """All keys must hold; a list means any of."""

    capability: v.Ranges = _key("A version range for NVIDIA's compute capability.")
    torch: v.Ranges = _key("A version range for torch, such as '>=2.7,<2.9'.")
    triton: v.Ranges = _key("A version range for Triton.")
    cuda: v.Ranges = _key("A version range for the CUDA that torch was built with.")
    rocm: v.Ranges = _key("A version range for the HIP that torch was built with.")
    driver: v.Ranges = _key("A version range for the GPU's driver.")
    python: v.Ranges = _key("A version range for the tests' Python.")


class RuleConditions(Conditions):
    """All keys must hold; a list means any of."""

    marker: v.SomeNames = _key("Names of pytest markers on the test, its class or its module.")
    packages: v.PackageRanges = _key(
        "Version ranges by the name that pip uses: {transformers: '>=5'}."
    )


class RuleEntry(_Section):
    """What is expected of some tests on some devices."""

    id: v.RuleId = _key("The rule's name, which is unique in the file.", ...)
    tests: v.SomePatterns = _key("Patterns over node ids; * is the only wildcard.", ...)
    excepted: v.Patterns = _key("Patterns of tests to leave out.", alias="except")
    params: dict[v.Text, v.Params] = _key(
        "Narrows the rule to these values of parameters: {K: [512, 640]}."
    )
    when: RuleConditions = _key("The conditions under which the rule applies. Default: everywhere.")
    unless: RuleConditions = _key("Where all of these hold, the rule does not apply.")
    expect: v.Expectation = _key(
        "fail, crash, timeout, fault, flaky or skip. Only skip keeps a test from running.", ...
    )
    error: v.Regex = _key("A regular expression that must be found in the failure's 'Type: text'.")
    strict: v.Flag = _key("Whether a pass under the rule fails the run. Default: true.")
    expires: v.Day = _key("The last day on which the rule applies.")
    reason: v.Text = _key("Why this is expected.", ...)
    link: v.Text = _key("Where to read more.")


class ThresholdEntry(_Section):
    """Another threshold for some benchmarks."""

    tests: v.SomePatterns = _key("Patterns over node ids.", ...)
    when: Conditions = _key(
        "Conditions as in a rule, but without marker and packages. Default: everywhere."
    )
    threshold: v.Share = _key("The threshold for these benchmarks, such as 0.1 or 10%.", ...)


class SlowdownEntry(_Section):
    """A slowdown that is meant. It is accepted only in the change that adds or raises the entry."""

    blanks_allowed = False  # a forgotten value must not widen the entry

    tests: v.SomePatterns = _key("Patterns over node ids; * is a wildcard, and \\* a star.", ...)
    measurement: v.SomeVerbatim = _key("Names of measurements; '' is the unnamed. Default: all.")
    when: TargetConditions = _key("The hardware, variants and suites. Default: all.")
    up_to: v.Slowdown = _key("How much longer they may take, such as 10%.", ...)
    reason: v.Text = _key("Why this is worth it.", ...)


def _entries(entry: Any) -> Any:
    return BeforeValidator(v.listed, json_schema_input_type=list[entry] | entry)


class GateEntry(_Section):
    """How the gate judges a change."""

    threshold: v.Share = _key("The smallest slowdown that the gate must see. Default: 0.03.")
    alpha: v.Probability = _key("The share of gates that may block falsely. Default: 0.01.")
    budget: v.Seconds = _key(
        f"The time for comparing speed on one kind of hardware. Default: {defaults.BUDGET:g}."
    )
    thresholds: Annotated[list[ThresholdEntry], _entries(ThresholdEntry)] = _key(
        "Other thresholds for some benchmarks. The first entry that fits wins."
    )
    rerun_budget: v.Seconds = _key(
        f"The time for comparing failure rates. Default: {defaults.RERUN_BUDGET:g}."
    )
    block_no_longer_run: v.Flag = _key("Whether a test that no longer runs blocks. Default: false.")


def _hardware_table(value: object) -> object:
    """``hardware: [L4, H100]`` is short for entries without keys."""
    if isinstance(value, dict):
        return value
    names = value.split(",") if isinstance(value, str) else value
    assert isinstance(names, list)
    return {v.name(name): None for name in names}


_HardwareTable = dict[v.Name, HardwareEntry]


class MatrixFile(_Section):
    """Hardware, suites, profiles and rules for gpumatrix. Keys that start with x- are ignored."""

    version: v.FormatVersion = _key("The format's version: 1.", ...)
    main_branch: v.Branch | None = _key(
        "The branch whose runs alert, and which the pages show first. Default: the "
        "remote's HEAD, main or master."
    )
    hardware: Annotated[
        _HardwareTable,
        BeforeValidator(_hardware_table, json_schema_input_type=_HardwareTable | v.Names),
    ] = _key("Kinds of hardware by name. They add to, or override, the built-in catalogue.", {})
    variants: dict[v.Name, VariantEntry] = _key(
        "Ways to run the suites, by name. Without any, there is one named 'default'.", {}
    )
    suites: dict[v.Name, SuiteEntry] = _key("Sets of tests with their own settings, by name.", {})
    profiles: dict[v.Name, ProfileEntry] = _key(
        "Selections of hardware, variants and suites, by name.", {}
    )
    rules: Annotated[list[RuleEntry], _entries(RuleEntry)] = _key(
        "A list that says which tests are expected to go wrong, and where.", []
    )
    gate: GateEntry = _key("How the gate judges a change.")
    accepted_slowdowns: Annotated[list[SlowdownEntry], _entries(SlowdownEntry)] = _key(
        "The benchmarks that a change makes slower on purpose.", []
    )


def json_schema() -> dict[str, Any]:
    """The schema for editors. It says in JSON Schema's terms what ``_Section._tidy`` allows."""
    schema = MatrixFile.model_json_schema()
    no_blanks = [c.__name__ for c in (TargetConditions, Conditions, RuleConditions, SlowdownEntry)]
    for section in (schema, *schema["$defs"].values()):
        section["patternProperties"] = {"^x-": {}}
        if "required" not in section:
            section["type"] = ["object", "null"]
        for key, field in section["properties"].items():
            field.pop("default", None)
            field.pop("title", None)
            if key not in section.get("required", ()) and section["title"] not in no_blanks:
                description = field.pop("description", "")
                choices = field.get("anyOf", [field])
                section["properties"][key] = {
                    "description": description,
                    "anyOf": [*choices, {"type": "null"}],
                }
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **schema, "title": "hardware_matrix.yaml"}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
