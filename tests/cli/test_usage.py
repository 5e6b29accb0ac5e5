from importlib import metadata

import pytest

from tests.report.helpers import cli


def test_version():
    assert cli("--version") == (0, f"gpumatrix {metadata.version('gpumatrix')}\n")


def test_help_cuts_no_commands_description_short():
    code, text = cli("--help")
    assert code == 0
    assert "..." not in text.partition("Commands:")[2]
    assert "and judge them by the matrix." in " ".join(text.split())


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["run", "tests", "-k", "rope"], "follow `--`: gpumatrix run ... -- -k"),
        (["gate", "--base", "main", "--tb=short"], "gpumatrix gate ... -- --tb"),
        (["run", "-n8"], "--workers-per-device"),
        (["run", "--hardwar", "L4"], "--hardware"),
    ],
)
def test_an_option_of_pytest_gets_a_hint(arguments, hint):
    code, text = cli(*arguments)
    assert code == 2
    assert hint in text
