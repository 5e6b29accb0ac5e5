"""Follows docs/tutorial.md as a reader does, with the files and commands of the page itself."""

import os
import re
import shlex
import subprocess
import sys
import urllib.request
from pathlib import Path

from markdown_it import MarkdownIt

from tests.projects import PATIENCE, wait_until
from tests.store.servers import free_port, running

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
# Commits, dates, times and versions differ from run to run.
_VARYING = re.compile(r"\b[0-9a-f]{10}\b|\d{4}-\d\d-\d\d \d\d:\d\d|\d+(?:\.\d+)+")


def assert_printed(shown, printed):
    """The page's lines were printed, in its order. It may leave lines out, and says so by `...`."""
    lines = iter(_VARYING.sub("N", printed).splitlines())
    for line in _VARYING.sub("N", shown).splitlines():
        assert line.strip() in ("", "...") or line in lines, f"{line!r} is not in:\n{printed}"


def session(text):
    """Each command with its output and its exit code, which is 0 unless `echo $?` shows another."""
    for step in re.split(r"^\$ (?!echo \$\?)", text, flags=re.MULTILINE)[1:]:
        step, _, code = step.partition("$ echo $?\n")
        command, _, output = step.partition("\n")
        yield command, output, int(code or 0)


def browse(command, shown, project, pages):
    port, log = str(free_port()), project.notes / "serve.log"
    line, shown = [*shlex.split(command), "--port", port], shown.replace("9470", port)
    with (
        log.open("w") as out,
        running(line, cwd=project.root, env=project.env, stdout=out) as server,
    ):
        wait_until(lambda: server.poll() is not None or "store" in log.read_text())
        assert_printed(shown, log.read_text())
        for address, words in pages:
            with urllib.request.urlopen(address.replace("9470", port)) as page:
                assert words in page.read().decode(), address


def test_the_tutorial_does_what_it_says(project):
    text = PAGE.read_text()
    project.env |= {
        # In place of the page's `sh` block, which installs gpumatrix and enters an empty folder.
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GIT_CONFIG_GLOBAL": str(project.notes / "gitconfig"),
        "CUDA_VISIBLE_DEVICES": "",  # the page shows a machine without a GPU
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # a reader has none of our development plugins
    }
    (project.notes / "gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
    pages = re.findall(r"^\| <(http://127\S+)> \|.*?`(.+?)`", text, flags=re.MULTILINE)
    done = []
    for block in MarkdownIt().parse(text):
        if block.info in ("python", "yaml"):
            name = block.content.partition("\n")[0].removeprefix("# ")
            (project.root / name).write_text(block.content)
        for command, shown, code in session(block.content) if block.info == "console" else ():
            if command.startswith("gpumatrix serve"):
                browse(command, shown, project, pages)
            else:
                ran = subprocess.run(
                    command,
                    shell=True,
                    cwd=project.root,
                    env=project.env,
                    text=True,
                    capture_output=True,
                    timeout=PATIENCE,
                )
                assert ran.returncode == code, f"{command}\n{ran.stdout}\n{ran.stderr}"
                assert_printed(shown, ran.stdout)
            done += re.findall(r"^gpumatrix (\w+)", command)
    assert done == ["run", "run", "run", "gate", "serve"]
    assert len(pages) >= 3
