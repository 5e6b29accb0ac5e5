"""The variables of test processes as a ``Fingerprint`` holds them: comparable, not readable."""

from __future__ import annotations

import fnmatch
import functools
import hashlib
import re
from collections.abc import Mapping

from gpumatrix.model.secrets import SHORTEST, Secrets

#: Patterns, separated by commas, for further variables that no result depends on.
IGNORE_VARIABLE = "GPUMATRIX_IGNORE_VARIABLES"
#: The entry that stands for the values of all variables without a digest of their own.
VALUES = "the value of a variable"

# These name a shell, a login, a machine, a card or a CI job. Whatever is not listed counts.
_INCIDENTAL = """
    _ PWD OLDPWD SHLVL PS[1-4] PROMPT_COMMAND HIST* LS_COLORS LINES COLUMNS TERM TERM_* COLORTERM
    TMUX TMUX_* STY WINDOW WINDOWID SSH_* GPG_TTY MOTD_SHOWN XDG_SESSION_* DBUS_SESSION_* VSCODE_*
    ITERM_* KITTY_* WT_SESSION GNOME_TERMINAL_* WSL_INTEROP SUDO_COMMAND INVOCATION_ID
    JOURNAL_STREAM SYSTEMD_EXEC_PID HOSTNAME TMPDIR TEMP TMP PYTEST_CURRENT_TEST TRACEPARENT
    CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES NVIDIA_VISIBLE_DEVICES
    GPUMATRIX_CACHE GPUMATRIX_STORE GPUMATRIX_ADDRESS GPUMATRIX_SIMULATE GPUMATRIX_NODE_TIMEOUT
    ZE_AFFINITY_MASK GPUMATRIX_LEASES GPUMATRIX_KERNEL_CACHE_SIZE
    GPUMATRIX_IGNORE_VARIABLES GITHUB_* RUNNER_NAME RUNNER_TEMP RUNNER_TRACKING_ID RUNNER_WORKSPACE
    ACTIONS_* CI_JOB_* CI_PIPELINE_* CI_COMMIT_* CI_RUNNER_* CI_MERGE_REQUEST_* CI_CONCURRENT_*
    CI_BUILD_* CI_BUILDS_DIR CI_NODE_INDEX CI_OPEN_MERGE_REQUESTS CI_REGISTRY_PASSWORD
    CI_REPOSITORY_URL CI_DEPENDENCY_PROXY_PASSWORD GITLAB_USER_* BUILDKITE_* CIRCLE_* BUILD_ID
    BUILD_NUMBER BUILD_TAG BUILD_URL BUILD_DISPLAY_NAME JOB_NAME JOB_BASE_NAME JOB_URL JENKINS_*
    HUDSON_* NODE_NAME EXECUTOR_NUMBER RUN_*DISPLAY_URL GIT_COMMIT GIT_PREVIOUS_* GIT_BRANCH
    SLURM_JOB* SLURM_STEP* SLURM_*NODELIST SLURM_TASK_PID SLURM_SUBMIT_* SLURM_SRUN_* SLURMD_*
    SLURM_TOPOLOGY_* SLURM_ARRAY_* SLURM_RESTART_COUNT KUBERNETES_* KUBERAY_* POD_NAME POD_IP
"""
_SECRET = re.compile(
    r"TOKEN(?!IZ|S)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|(^|_)(KEY|PASS|PWD|PIN|AUTH)$", re.I
)
# Settings of the toolchain are no secrets, so each has a digest by which a difference is named.
_TOOLCHAIN = re.compile(
    r"(TRITON|TORCH|PYTORCH|CUDA|CUBLAS|CUDNN|NCCL|HIP|HSA|ROCM|OMP|MKL|LC_|LD_|PYTHON)\w*"
    r"|PATH|LANG|TZ|HOME|CC|CXX"
)
_UNGUESSABLE_LENGTH = 20


def fingerprint_of(
    inherited: Mapping[str, str],
    given: Mapping[str, str],
    project: str,
    secrets: Secrets | None = None,
) -> dict[str, str]:
    """``given`` is what the matrix sets, and always counts. Takes some 20 ms the first time.

    A short secret could be found from any hash of it by trying, so it counts only as being set.
    Other values go into one slow hash together, in case a secret has an innocent name.
    """
    more = {**inherited, **given}.get(IGNORE_VARIABLE, "").replace(",", " ")
    incidental = re.compile("|".join(map(fnmatch.translate, f"{_INCIDENTAL} {more}".split())))
    counted = {name: text for name, text in inherited.items() if not incidental.match(name)}
    checkout = re.compile(re.escape(project) + r"(?![\w.-])")
    entries, hidden = {}, []
    for name, text in sorted({**counted, **given}.items()):
        value = checkout.sub("<project>", text)
        entries[name] = "set" if value else "empty"
        if _SECRET.search(name):
            hidden += [(name, value)] * (len(value) >= _UNGUESSABLE_LENGTH)
        elif _TOOLCHAIN.fullmatch(name) and not (secrets and secrets.hide(text) != text):
            entries[name] = hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
        else:
            hidden.append((name, value))
    return {**entries, VALUES: _slow_hash(ascii(hidden).encode())}


def is_public(name: str, value: str, secrets: Secrets) -> bool:
    """Whether a value may be written down: a setting of the toolchain, or a mere switch."""
    is_switch = len(value) < SHORTEST or value.lower() in ("true", "false")
    is_secret = _SECRET.search(name) or secrets.hide(value) != value
    return not is_secret and bool(is_switch or _TOOLCHAIN.fullmatch(name))


@functools.cache
def _slow_hash(data: bytes) -> str:
    return hashlib.scrypt(data, salt=b"gpumatrix variables", n=1 << 13, r=8, p=1, dklen=12).hex()
