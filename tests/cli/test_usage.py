from importlib import metadata

import pytest

from gpumatrix.cli import _show_version
from gpumatrix.errors import UsageError
from tests.report.helpers import cli


def test_version():
    assert cli("--version") == (0, f"gpumatrix {metadata.version('gpumatrix')}\n")


@pytest.mark.parametrize("given", ["False", None])
def test_a_typer_that_misreads_flags_is_refused(given, capsys):
    """Typer 0.12.5 with Click 8.2 or newer passes these for an absent and a present flag."""
    with pytest.raises(UsageError, match="misreads flags"):
        _show_version(given)
    assert not capsys.readouterr().out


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
