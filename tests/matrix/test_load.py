import codecs
import json
import pickle
import random
import subprocess
import sys
from datetime import date

import jsonschema
import pytest
import yaml

from gpumatrix.errors import UsageError
from gpumatrix.matrix import load_matrix
from gpumatrix.matrix.load import parse_matrix
from gpumatrix.matrix.schema import json_schema
from gpumatrix.matrix.starter import schema_text
from tests.matrix.samples import FULL, facts, rules_text

MESSY = """\
---
x-shared:
  old: &old {torch: ">=2.7,<2.10"}
  base: &base {expect: skip, strict: No}
version: "1"
hardware:
  h100:
    workers: "4"
    env: {CUDA_MODULE_LOADING: LAZY}
  A100: {arch: SM80, peak_tflops: {bf16: 312.0}}
  mi300x:
\t
suites:
  correctness: {paths: '.\\suites\\correctness', args: -m "not slow", timeout: 5m, env: }
  benchmarks: {paths: ./suites/benchmarks, kind: Benchmark, hardware: "h100, NVIDIA B200"}
profiles:
  nightly:
    hardware: l4, h100
    suites: [Correctness, benchmarks]
    affected: {benchmarks: kernels/*}
gate:
  threshold: 5%
  thresholds: {tests: "*small*", when: {hardware: l4}, threshold: 10 %}
rules:
  - <<: *base
    id: carveout
    tests: "./suites/test_carveout.py::* "
    except: "*[none]"
    params: {K: "640", fast: True}
    when: {<<: *old, family: Blackwell}
    expect: FAIL
    error: |
      grid did not shrink
    expires: 2031/1/31
    reason: >
      Needs green
      contexts.
    link: https://example.org/1  # a comment
...
---
"""


def error_of(content):
    with pytest.raises(UsageError) as caught:
        parse_matrix(content)
    return str(caught.value)


def test_every_key_arrives():
    matrix = parse_matrix(FULL)
    assert matrix.hardware["H100"].workers == 4
    assert matrix.hardware["H100"].peak_tflops["fp8"] == 1979
    assert matrix.hardware["A100"].facts().family == "ampere"
    assert matrix.suites["correctness"].args == ("-m", "not slow")
    assert matrix.suites["benchmarks"].hardware == ("H100", "B200")
    assert matrix.profiles["nightly"].affected == {"benchmarks": ("kernels/*",)}
    assert matrix.threshold_for("test_small", facts("L4")) == 0.1
    assert matrix.threshold_for("test_small", facts("H100")) == 0.05
    (rule,) = matrix.rules
    assert (rule.line, rule.expires, rule.strict) == (21, date(2031, 1, 31), False)
    assert rule.params == {"K": ("640",), "fast": ("True",)}
    assert pickle.loads(pickle.dumps(matrix)) == matrix


def test_a_rule_as_json_is_a_rule_again():
    rules = parse_matrix(FULL).rules
    again = parse_matrix(json.dumps({"version": 1, "rules": [rules[0].as_json()]}))
    assert again.rules == rules


@pytest.mark.parametrize(
    "content",
    [
        MESSY.encode(),
        codecs.BOM_UTF8 + FULL.encode(),
        FULL.replace("\n", "\r\n").encode(),
        FULL.replace("\n", "\r").encode(),
        FULL.replace(" ", "\xa0").encode(),
        FULL.replace("\n", "\r\n").encode("utf-16"),
        FULL.replace("\n", " \t\n").rstrip().encode(),
    ],
    ids=["messy", "bom", "crlf", "cr", "nbsp", "utf-16", "trailing-blanks"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(content):
    assert parse_matrix(content) == parse_matrix(FULL)


def test_text_stays_as_written():
    env = (
        parse_matrix("version: 1\nsuites: {a: {env: {A: no, B: 010, C: 2.10, D: ''}}}")
        .suites["a"]
        .env
    )
    assert env == {"A": "no", "B": "010", "C": "2.10", "D": ""}


@pytest.mark.parametrize(
    ("old", "new", "line", "cause", "hint"),
    [
        (
            "[blackwell]",
            "[lovelace]",
            25,
            "rule 'carveout': unknown family 'lovelace'",
            "ada, hopper",
        ),
        ("    expect:", "    expcet:", 26, "unknown key 'expcet'", "did you mean 'expect'"),
        ("expect: fail", "expect: xfail", 26, "unknown expectation 'xfail'", "'fail'"),
        ("    expect: fail\n", "", 21, "'expect' is missing", "a rule needs"),
        (
            "strict: false",
            "expect: skip",
            28,
            "duplicate key 'expect', first given on line 26",
            "keep",
        ),
        ('[">=2.7,<2.10"]', "2.10", 25, "when.torch: 2.10 is ambiguous", '"2.10"'),
        ('[">=2.7,<2.10"]', "newest", 25, "not a version range", '"<2.7"'),
        ('[">=2.7,<2.10"]', ">=2.7", 25, "not valid YAML", "in quotes"),
        ('[">=2.7,<2.10"]', "", 25, "when.torch: has no value", "remove it"),
        ("[blackwell]", "[]", 25, "an empty list", "remove the key"),
        ("fast: [true]", "fast: no", 24, "params.fast: 'no' is ambiguous", "false"),
        ("K: [640]", "K: 010", 24, "010 is ambiguous", "decimal"),
        ("K: [640]", "K: [[1, 2]]", 24, "a list inside a list", "(16, 32)"),
        ("K: [640]", "K: [(1, 2)]", 24, "cut at a comma", "in quotes"),
        ("2031-01-31", "01/02/2031", 29, "ambiguous", "year first"),
        ("2031-01-31", "2031-02-30", 29, "not a date", "year first"),
        ("strict: false", "strict: maybe", 28, "neither true nor false", "true or false"),
        ("grid did not shrink", "grid (", 27, "not a regular expression", "backslash"),
        ("grid did not shrink", "\u201cgrid\u201d", 27, "typographic", "plain quotes"),
        ("grid did not shrink", '"grid \\d"', 27, "not valid YAML", "single quotes"),
        ("grid did not shrink", "Error: grid", 27, "not valid YAML", "holds ': '"),
        ("grid did not shrink", "!!python/name:os.getcwd", 27, "as a tag", "quotes"),
        ("expect: fail", "expect: skip", 27, "no error to match", "remove 'error'"),
        ('["*[none]"]', "*none", 23, "as an alias", "in quotes"),
        ("    link:", "\tlink:", 31, "not valid YAML", "not tabs"),
        ("grid did not shrink", "#3 grid", 27, "error: has no value", "starts with '#'"),
        ("version: 1", "```yaml\nversion: 1", 1, "not valid YAML", "Markdown fence"),
        ("[L4, H100]", "[L4, H1000]", 13, "profile 'nightly': unknown hardware 'H1000'", "'H100'"),
        ("[correctness, b", "[corectness, b", 14, "unknown suite 'corectness'", "'correctness'"),
        ("  A100:", "  h100:", 4, "the same hardware as 'H100'", "keep one"),
        ("workers: 4", "workers:4", 3, "unknown key 'workers:4'", "space after the colon"),
        (
            "workers: 4",
            "workers: 0",
            3,
            "hardware 'H100': workers: '0' is not a number above",
            "30",
        ),
        ("timeout: 300", "timeout: .inf", 9, "not a duration", "5m"),
        ("threshold: 0.05", "threshold: 5", 17, "gate: threshold: 5 is ambiguous", "3%"),
        ("version: 1", "version: 2", 1, "unknown version", "version: 1"),
        ("version: 1", "", 2, "'version' is missing", "version: 1"),
        ("rules:", "<<<<<<< HEAD\nrules:", 20, "not valid YAML", "merge conflict"),
        ("rules:", "---\nrules:", 20, "a second YAML document", "---"),
    ],
)
def test_errors_give_file_line_cause_and_hint(old, new, line, cause, hint):
    assert FULL.count(old) == 1
    message, _, advice = error_of(FULL.replace(old, new)).partition("\nhint: ")
    assert message.startswith(f"hardware_matrix.yaml:{line}: ")
    assert cause in message
    assert hint in advice


def test_all_errors_are_listed_up_to_a_limit():
    message = error_of(rules_text(*["tests: a, expect: flail"] * 13))
    assert message.count("unknown expectation") == 10
    assert message.endswith("3 more errors")


def test_duplicate_ids():
    text = rules_text("tests: a, expect: fail", "tests: b, expect: fail").replace("r1", "r0")
    assert ":4: rule 'r0': duplicate id, first used on line 3" in error_of(text)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "'version' is missing"),
        (b"- a", "expected a mapping"),
        (b"version: 1\n# caf\xe9", ":2: byte 0xe9 is not utf-8"),
        ("version: 1".encode("utf-16-le"), "U+0000"),
        (b"a: " + b"[" * 500_000, "nested more than 20 deep"),
        (b"a: &a [*a]", "no anchor '&a' ends before it"),
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)),
            "too large with its aliases",
        ),
        (
            "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(2000)),
            "nested more than 20 deep",
        ),
    ],
    ids=["empty", "list", "latin-1", "no-bom", "deep", "cycle", "bomb", "deep-aliases"],
)
def test_absurd_files_are_refused(content, cause):
    assert cause in error_of(content)


def test_finding_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_matrix(None).path is None
    with pytest.raises(UsageError, match=r"other\.yaml: no such file"):
        load_matrix(tmp_path / "other.yaml")
    with pytest.raises(UsageError, match="Is a directory"):
        load_matrix(tmp_path)
    (tmp_path / "hardware_matrix.yml").write_text(FULL)
    with pytest.raises(UsageError, match="rename it"):
        load_matrix(None)
    (tmp_path / "hardware_matrix.yaml").write_text(FULL)
    assert len(load_matrix(None).rules) == 1
    (tmp_path / "hardware_matrix.yaml").write_text(FULL + "#" * (3 << 20))
    with pytest.raises(UsageError, match="too large"):
        load_matrix(None)


def test_without_a_file_nothing_heavy_is_imported(tmp_path):
    code = (
        "import sys, gpumatrix.analysis.rules, gpumatrix.matrix as m; m.load_matrix(None);"
        "print(sorted({'yaml', 'pydantic', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"[]\n"


def as_an_editor_reads(text):
    return json.loads(json.dumps(next(yaml.safe_load_all(text.replace("\t", ""))), default=str))


def test_the_published_schema_is_current():
    """To renew it: python -m gpumatrix.matrix.schema > .../hardware_matrix.schema.json"""
    assert json.loads(schema_text()) == json_schema()


def test_the_schema_accepts_messy_files_and_refuses_typos():
    schema = json.loads(schema_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    validator.validate(as_an_editor_reads(MESSY))
    for old, new in [("expect:", "expcet:"), ("t: fail", "t: flail"), ("family:", "famly:")]:
        assert not validator.is_valid(as_an_editor_reads(FULL.replace(old, new)))


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.slow
def test_any_value_anywhere_is_an_error_or_passes_the_schema():
    validator = jsonschema.Draft202012Validator(json.loads(schema_text()))
    values = [
        None,
        True,
        0,
        1,
        -1,
        0.2,
        2.5,
        "",
        "x",
        "H100",
        [],
        [None],
        ["L4"],
        [[]],
        {},
        {"a": 1},
    ]
    randomness, clean, accepted = random.Random(0), json.dumps(as_an_editor_reads(FULL)), 0
    for _ in range(500):
        document = json.loads(clean)
        holder, key = randomness.choice(list(places(document)))
        holder[key] = randomness.choice(values)
        try:
            parse_matrix(json.dumps(document))
        except UsageError as error:
            assert error.hint
        else:
            validator.validate(document)
            accepted += 1
    assert accepted > 50
