"""``${NAME}`` in ``env`` reaches the tests, and its value reaches nothing else."""

import json
import random
import string
import zipfile

import pytest

from gpumatrix.errors import UsageError
from gpumatrix.matrix.references import expand
from gpumatrix.model import Facts, Outcome
from gpumatrix.model import messages as m
from gpumatrix.model.secrets import Secrets
from gpumatrix.store import Store
from gpumatrix.text import clip

SECRET = "hf_Zq81'wK-90417-vN\\x/Ué+tRb0aLmPq77c3Yd5eWWs"
PIECES = ("hf_Zq81", "90417", "tRb0aLm", "c3Yd5eWWs")
MATRIX = """
    version: 1
    suites:
      unit: {paths: [test_a.py], env: {AUTH: "${MY_TOKEN}", HEADER: "Bearer ${MY_TOKEN}"}}
      built: {paths: [test_b.py], env: {AUTH: "${MY_TOKEN}"}, setup: 'printenv AUTH; exit 1'}
"""
TESTS = """
    import os, sys, pytest
    AUTH = os.environ["AUTH"]

    def test_arrives():
        (NOTES / "got").write_text(os.environ["HEADER"])

    def test_compared(): assert AUTH == "another"
    def test_in_a_dict(): assert {"auth": AUTH} == {}
    def test_skipped(): pytest.skip(AUTH)

    def test_raised(record_property):
        record_property(AUTH, AUTH)
        print(AUTH, os.environ, file=sys.stderr)
        raise KeyError(AUTH) from ValueError(AUTH.encode())

    def test_crash():
        print(AUTH, flush=True)
        os.abort()

    @pytest.mark.parametrize("token", [AUTH, "x" * 185 + AUTH])
    def test_named(token): assert token.endswith(AUTH)
"""


def test_a_secret_reaches_the_tests_of_a_cluster_and_nothing_that_is_kept(joined):
    joined.write({"hardware_matrix.yaml": MATRIX, "test_a.py": TESTS, "test_b.py": ""})
    refused = joined.run("--hardware=cpu")
    assert refused.code == 2, refused
    assert "suite 'unit': env.AUTH takes ${MY_TOKEN}, but MY_TOKEN is not set here" in refused.err

    joined.env["MY_TOKEN"] = SECRET
    kinds = {"junit": "xml", "html": "html", "markdown": "md", "bundle": "zip"}
    reports = [f"--{flag}=out/report.{suffix}" for flag, suffix in kinds.items()]
    (joined.root / "out").mkdir()
    ran = joined.run(
        "--hardware=cpu", "--retries=0", "-vv", *reports, "--", "--junitxml=out/own.xml"
    )
    assert joined.lines("got") == [f"Bearer {SECRET}"], ran
    assert ran.outcomes()["test_named[${MY_TOKEN}]"] == "passed"
    assert "${MY_TOKEN}" in ran.result("test_raised")["message"]
    assert "${MY_TOKEN}" in ran.incidents("setup_failed")[0]["log"]
    assert "test_raised" in (joined.root / "out/own.xml").read_text()
    with zipfile.ZipFile(joined.root / "out/report.zip") as bundle:
        bundle.extractall(joined.root / "out/bundle")
    files = [path for path in joined.root.rglob("*") if path.is_file()]
    kept = {path.name: path.read_bytes() for path in files}
    kept["output"] = f"{ran.out}{ran.err}{json.dumps(ran.report)}".encode()
    with Store.open(str(joined.root / ".gpumatrix")) as store:  # it compresses logs
        kept["results"] = repr(store.results(store.runs()[0].id)).encode()
    assert [(name, p) for name, data in kept.items() for p in PIECES if p.encode() in data] == []


def test_what_is_a_reference_and_what_stays_text():
    env = {
        "whole": "${A}",
        "within": "x${A}y${EMPTY}",
        "empty": "${EMPTY}",
        "escaped": "$${A}",
        "linker": "${ORIGIN}/lib",
        "shell": "$A ${A:-b} $(a) ${1}",
    }
    expanded = expand(env, {"A": "${EMPTY}\\1", "EMPTY": ""}, "suite 's'")
    assert expanded.env == env | {
        "whole": "${EMPTY}\\1",
        "within": "x${EMPTY}\\1y",
        "empty": "",
        "escaped": "${A}",
    }
    assert (sorted(expanded.used), expanded.unset) == (["A", "EMPTY"], ["ORIGIN"])
    with pytest.raises(UsageError, match="B is not set"):
        expand({"key": "${B}"}, {}, "suite 's'")


@pytest.mark.parametrize("seed", range(20))
def test_no_long_piece_survives_escaping_or_cutting(seed):
    chance = random.Random(seed)
    secret = "".join(chance.choices(string.ascii_letters * 3 + "'\"\\<&é /\t", k=40)).strip()
    secrets = Secrets({"S": secret})
    spellings = [secret, repr(secret), repr([repr(secret)]), json.dumps(secret)]
    cut = [f"{text[:n]}...{text[-n:]}" for text in spellings for n in range(9, 18)]
    clipped = [clip(f"{secret} {'-' * 50} {secret}", limit) for limit in range(14, 70, 2)]
    for text in (*spellings, *cut, *clipped):
        hidden, data = secrets.hide(text), secrets.hide_in(text.encode())
        both = f"{hidden} {data.decode()}"
        assert not any(secret[n : n + 6] in both for n in range(len(secret) - 5)), text
        assert (secrets.hide(hidden), len(data)) == (hidden, len(text.encode()))


def test_each_line_of_a_key_is_hidden():
    hide = Secrets({"KEY": "first-line-a\nsecond-line-b\n"}).hide
    assert hide("E   first-line-a\nE   second-line-b") == "E   ${KEY}\nE   ${KEY}"


def test_names_that_the_driver_gave_stay_and_so_does_a_very_short_value():
    secrets = Secrets({"GPU": "H100", "STATE": "failed", "DEBUG": "1"})
    assert secrets.hide_in(m.Ready(1, Facts("H100"))) == m.Ready(1, Facts("H100"))
    assert secrets.hide_in(m.Leased("box-H100:0", 1)).device == "box-H100:0"
    finished = secrets.hide_in(m.Finished(1, "t", Outcome.FAILED, message="1 failed"))
    assert finished.outcome is Outcome.FAILED and finished.message == "1 ${STATE}"
    assert secrets.hide_in([b"on H100"]) == [b"on ****"]
    assert secrets.hide("t/test_H100.py::t[H100]") == "t/test_H100.py::t[${GPU}]"
    assert not Secrets({"CI": "true"})
    assert repr(secrets) == "Secrets(DEBUG, GPU, STATE)"
