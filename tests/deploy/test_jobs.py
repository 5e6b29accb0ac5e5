"""The workflows and the Slurm script, with their own commands run on a small project."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from gpumatrix.engine.git import git
from gpumatrix.model import FindingKind, Verdict
from gpumatrix.store import Store
from gpumatrix.workflows.merge.archive import Bundle
from tests.report.test_github_comment import comments

__all__ = ["comments"]

DEPLOY = Path(__file__).parents[2] / "deploy"
FILES = {
    "hardware_matrix.yaml": """
        version: 1
        profiles: {nightly: {hardware: [L4, B200]}, gate: {hardware: [L4, B200]}}
    """,
    ".gitignore": "__pycache__\n.gpumatrix\n.pytest_cache\n",
    "test_skipped.py": "import pytest; pytest.skip('as a whole', allow_module_level=True)",
    "test_k.py": """
        import pytest
        @pytest.mark.parametrize("n", range(6))
        def test_k(n): pass
    """,
}
# Runs each task of an array at once, and each job before the next is submitted.
SBATCH = """#!/bin/bash
for word; do case $word in --array=*) last=${word#*-*-*-};; --output=*) log=${word#*=};; esac; done
echo "$*" >> "$NOTES/sbatch"
while [[ $1 == --* ]]; do shift; done
for n in $(seq "${last:-1}"); do SLURM_ARRAY_TASK_ID=$n "$@" > "${log/\\%a/$n}" 2>&1; done
echo "$(wc -l < "$NOTES/sbatch");cluster"
"""


def commit(project, files):
    project.write(files)
    git(project.root, "add", ".")
    git(project.root, "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "a")


@pytest.fixture
def repository(joined, tmp_path):
    """Its ``gpumatrix`` uses the tests' cluster, which stands for each runner's own GPUs."""
    git(joined.root, "init", "-qb", "main")
    commit(joined, FILES)
    git(joined.root, "update-ref", "refs/remotes/origin/main", "HEAD")
    options = " ".join(joined.options)
    # This machine's own kernels are not for a test to pack.
    kernels = 'cache) [ "$2" = save ] && touch "$3"; ls "$3" >> "$NOTES/$2"; exit 0'
    pool = f'case $1 in run|gate) set -- "$@" {options};; {kernels};; esac'
    command = f'#!/bin/sh\n{pool}\nexec {sys.executable} -P -m gpumatrix "$@"\n'
    (tmp_path / "bin").mkdir()
    others = {"sbatch": SBATCH, "pip": "#!/bin/sh\n", "gh": "#!/bin/sh\necho 7\n"}
    for name, text in {"gpumatrix": command, **others}.items():
        (tmp_path / "bin" / name).write_text(text)
        (tmp_path / "bin" / name).chmod(0o755)
    joined.env["PATH"] = f"{tmp_path / 'bin'}:{joined.env['PATH']}"
    return joined


def filled(values, known):
    def value(expression):
        return str(known.get(expression[1], "any"))

    return {key: re.sub(r"\${{ (.*?) }}", value, str(text)) for key, text in values.items()}


def play(project, name, event):
    """Do a workflow's steps, with folders for GitHub's cache and artifacts; give exit codes."""
    kept, codes = project.notes, {}
    if event != "workflow_run":
        shutil.rmtree(kept / "artifacts", ignore_errors=True)
    for job_name, job in yaml.safe_load((DEPLOY / "github" / name).read_text())["jobs"].items():
        for index, row in enumerate(job.get("strategy", {}).get("matrix", {}).get("include", [{}])):
            temp = tempfile.mkdtemp(dir=kept)
            known = {f"matrix.{key}": value for key, value in row.items()}
            known |= {"runner.temp": temp, "strategy.job-index": index, "github.run_attempt": 1}
            known["github.token"] = "job"
            env = filled(job.get("env", {}), known)
            known |= {f"env.{key}": value for key, value in env.items()}
            env |= {"RUNNER_TEMP": temp, "GITHUB_EVENT_NAME": event}
            env |= {"GITHUB_REPOSITORY": "org/kernels"}
            env |= {f"GITHUB_{key}": f"{temp}/{key}" for key in ("PATH", "STEP_SUMMARY", "OUTPUT")}
            env |= {"GITHUB_BASE_REF": "main"} if event == "pull_request" else {}
            for step in job["steps"]:
                asked = re.search(r"event_name (==|!=) '(\w+)'", step.get("if", ""))
                if asked and (asked[2] == event) != (asked[1] == "=="):
                    continue
                if "uses" in step:
                    act(step["uses"].split("@")[0], filled(step.get("with", {}), known), kept)
                    continue
                variables = project.env | env | filled(step.get("env", {}), known)
                done = subprocess.run(["bash", "-ec", step["run"]], cwd=project.root, env=variables)
                codes[job_name] = max(codes.get(job_name, 0), done.returncode)
                if "id" in step:
                    key, value = Path(temp, "OUTPUT").read_text().strip().split("=")
                    known[f"steps.{step['id']}.outputs.{key}"] = value
            summary = Path(temp, "STEP_SUMMARY")
            if summary.exists():
                shutil.copy(summary, kept / "summary")
            if Path(temp, "store").is_dir():
                shutil.rmtree(kept / "last store", ignore_errors=True)
                shutil.copytree(Path(temp, "store"), kept / "last store")
    return codes


def act(action, given, kept):
    def copy(source, folder):
        folder.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, folder, dirs_exist_ok=True)
        elif source.exists():
            shutil.copy(source, folder)

    path, artifacts = Path(given.get("path", "")), kept / "artifacts"
    if action == "actions/cache/restore":
        copy(kept / "cache" / path.name, path.parent if path.suffix else path)
    elif action == "actions/cache/save":
        copy(path, kept / "cache" / path.name)
    elif action == "actions/upload-artifact":
        copy(path, artifacts / given["name"])
    elif action == "actions/download-artifact":
        for artifact in artifacts.glob(given.get("name") or given["pattern"]):
            copy(artifact, path)


def test_separate_jobs_make_a_nightly_a_gate_and_a_forks_comment(repository, comments):
    repository.env |= {name: os.environ[name] for name in ("GITHUB_API_URL", "no_proxy")}
    assert play(repository, "separate-jobs.yml", "schedule") == {
        "history": 0,
        "test": 0,
        "merge": 0,
    }
    git(repository.root, "checkout", "-qb", "change")
    broken = FILES["test_k.py"].replace(
        "(n): pass", "(n, hardware): assert (n, hardware) != (3, 'B200')"
    )
    commit(repository, {"test_k.py": broken})
    codes = play(repository, "separate-jobs.yml", "pull_request")
    assert codes == {"history": 0, "test": 1, "merge": 1}
    with Store.open(str(repository.notes / "last store")) as store:
        gate, nightly = store.runs()
        assert nightly.counts_as_history and (nightly.branch, nightly.simulated) == ("main", True)
        assert [len(list(store.results(run.id))) for run in (gate, nightly)] == [14, 14]
        found = [(one.kind, one.test, one.hardware) for one in store.findings(gate.id)]
        assert found == [(FindingKind.NEW_FAILURE, "test_k.py::test_k[3]", "B200")]
    summary = (repository.notes / "summary").read_text()
    assert "test_k[3]" in summary and "removes" not in summary
    bundles = repository.notes.glob("artifacts/bundle-*/*.zip")
    assert sorted(Bundle(path).job.alpha_share for path in bundles) == [0.25, 0.25, 0.5]
    with Store.open(str(repository.notes / "cache/store")) as saved:
        assert saved.runs() == [nightly]
    assert len(repository.lines("save")) == 3 <= len(repository.lines("restore"))
    git(repository.root, "checkout", "-q", "main")
    play(repository, "fork-comment.yml", "workflow_run")
    assert ["test_k[3]" in comment["body"] for comment in comments] == [True]


def test_one_runner_keeps_its_history_for_a_gate(repository):
    assert play(repository, "single-runner.yml", "schedule") == {"test": 0}
    git(repository.root, "checkout", "-qb", "change")
    assert play(repository, "single-runner.yml", "pull_request") == {"test": 0}
    with Store.open(str(repository.notes / "last store")) as store:
        assert [(run.kind, run.verdict) for run in store.runs()] == [
            ("gate", Verdict.PASS),
            ("run", Verdict.PASS),
        ]


def test_a_slurm_array_is_merged_also_if_a_shard_has_no_test(repository, tmp_path):
    files = {"hardware_matrix.yaml": "version: 1\nprofiles: {nightly: {hardware: [L4]}}"}
    commit(repository, files | {"test_k.py": "def test_k(): pass", "test_skipped.py": ""})
    command = [DEPLOY / "slurm/nightly.sh", "submit", tmp_path / "shared", "L4:l4:2"]
    subprocess.run(command, cwd=repository.root, env=repository.env, check=True)
    array, merge = repository.lines("sbatch")
    assert "--array=1-2 --gres=gpu:l4:1" in array and "--dependency=afterany:1 " in merge
    jobs = [Bundle(path).job for path in tmp_path.glob("shared/run-*/*.zip")]
    assert sorted((job.parts[0].planned, job.run.verdict) for job in jobs) == [
        (0, "pass"),
        (1, "pass"),
    ]
    with Store.open(str(tmp_path / "shared/store")) as store:
        (run,) = store.runs()
    assert (run.verdict, run.counts_as_history, run.branch) == (Verdict.PASS, True, "main")
