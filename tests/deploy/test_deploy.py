"""The files of deploy/ against the real command line, and against the tools that are installed."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import typer
import yaml

from gpumatrix.cli import build_app
from gpumatrix.matrix import load_matrix

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
WORKFLOWS = sorted(DEPLOY.glob("github/*.yml"))
EXAMPLES = sorted(ROOT.glob("examples/*/workflow.yml"))
RUNNER_LABELS = Path(__file__).with_name("actionlint.yaml")
UNITS = sorted(DEPLOY.glob("systemd/*"))


def commands(workflows=WORKFLOWS):
    jobs = (job for path in workflows for job in yaml.safe_load(path.read_text())["jobs"].values())
    lines = [step.get("run", "") for job in jobs for step in job["steps"]]
    for path in (*UNITS, DEPLOY / "compose/compose.yaml") if workflows is WORKFLOWS else ():
        lines += re.findall(r"(?m)^(?:Exec| +command).*", path.read_text())
    return [found[1] for line in lines if (found := re.search(r"\bgpumatrix (.*)", line))]


@pytest.mark.parametrize(
    ("line", "folder"),
    [(line, ROOT) for line in commands()]
    + [(line, path.parent) for path in EXAMPLES for line in commands([path])],
)
def test_commands_parse_and_name_profiles_that_exist(line, folder):
    name, *arguments = shlex.split(line)
    command = typer.main.get_command(build_app(only=name)).commands[name]
    options = command.make_context(name, arguments).params
    assert options.get("profile") in (None, *load_matrix(folder / "hardware_matrix.yaml").profiles)


def test_worker_groups_have_the_labels_that_a_waiting_run_asks_for():
    from ray.autoscaler._private.kuberay.autoscaling_config import (
        _derive_autoscaling_config_from_ray_cr,
    )

    cluster = yaml.safe_load((DEPLOY / "kuberay/raycluster.yaml").read_text())
    cluster["metadata"]["namespace"] = "default"
    groups = _derive_autoscaling_config_from_ray_cr(cluster)["available_node_types"]
    matrix = load_matrix(ROOT / "hardware_matrix.yaml")
    for name in ("L4", "H100", "B200", "MI300"):
        group = groups.pop(name.lower())
        assert group["labels"] == {"ray.io/accelerator-type": matrix.hardware[name].ray_accelerator}
        assert group["resources"]["GPU"] >= 1
    for group in cluster["spec"]["workerGroupSpecs"]:
        (container,) = group["template"]["spec"]["containers"]
        assert {"name": "RAY_memory_monitor_refresh_ms", "value": "0"} in container["env"]
    (head,) = groups.values()
    assert head["resources"]["CPU"] == 0


@pytest.mark.parametrize(
    ("arguments", "token", "expected"),
    [
        ("head", "t", "--num-cpus 0 --num-gpus 0 --head --port 6379 --include-dashboard false"),
        ("worker h:1 --num-cpus 8", "t", "--address h:1 --num-cpus 8"),
        ("driver h:1", "t", "--num-cpus 0 --num-gpus 0 --address h:1"),
        ("worker", "t", None),
        ("head", "", None),
    ],
)
def test_the_node_script_hands_ray_its_arguments(tmp_path, arguments, token, expected):
    (tmp_path / "ray").write_text(
        '#!/bin/sh\necho "$RAY_AUTH_MODE$RAY_memory_monitor_refresh_ms $*"\n'
    )
    (tmp_path / "ray").chmod(0o755)
    (tmp_path / "token").write_text(token)
    env = {"PATH": str(tmp_path), "RAY_AUTH_TOKEN_PATH": str(tmp_path / "token")}
    command = [DEPLOY / "ray-node.sh", *arguments.split()]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    wanted = (0, f"token0 start --block {expected}\n") if expected else (2, "")
    assert (done.returncode, done.stdout) == wanted


@pytest.mark.parametrize(
    ("version", "allowed", "code"),
    [("2.31.0", "", 2), ("2.51.2", "", 2), ("2.51.2", "1", 0), ("2.52.0", "", 0)],
)
def test_the_node_script_refuses_a_ray_that_ignores_tokens(tmp_path, version, allowed, code):
    (tmp_path / "ray").write_text(f'#!/bin/sh\necho "ray, version {version}"\n')
    (tmp_path / "ray").chmod(0o755)
    env = {"PATH": str(tmp_path), "RAY_AUTH_TOKEN_PATH": str(tmp_path / "ray")}
    env["ALLOW_RAY_WITHOUT_TOKEN"] = allowed
    assert subprocess.call([DEPLOY / "ray-node.sh", "head"], env=env) == code


def test_compose_mounts_files_that_exist():
    services = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"]
    sources = [v.partition(":")[0] for one in services.values() for v in one.get("volumes", ())]
    files = [DEPLOY / "compose" / source for source in sources if source.startswith(".")]
    assert [path.exists() for path in files] == [True] * 4


@pytest.mark.parametrize(
    "command",
    [
        ["actionlint", "-config-file", RUNNER_LABELS, *WORKFLOWS, *EXAMPLES],
        ["shellcheck", *DEPLOY.rglob("*.sh")],
        ["systemd-analyze", "verify", *UNITS],
        ["docker-compose", "--file", DEPLOY / "compose/compose.yaml", "config", "--quiet"],
        ["promtool", "check", "config", "--syntax-only", DEPLOY / "compose/prometheus.yml"],
    ],
    ids=lambda command: command[0],
)
def test_each_file_passes_its_own_checker(command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    given = dict.fromkeys(["GPUMATRIX_STORE", "GRAFANA_PASSWORD", "GPUMATRIX_SERVE_TOKEN"], "x")
    done = subprocess.run(command, env={**os.environ, **given}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "gpumatrix-" not in done.stderr  # systemd only warns of keys that it ignores
