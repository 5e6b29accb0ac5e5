"""The command in this process, and the servers that reports talk to."""

import io
import json
import shutil
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from base64 import b64encode
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from urllib.parse import urlencode, urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpumatrix.cli import main
from gpumatrix.metrics.exporter import Exporter
from gpumatrix.web.access import Access
from gpumatrix.web.app import WebApp
from gpumatrix.web.server import Server
from tests.store.servers import eventually, free_port, program, running

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def cli(*arguments):
    """The exit status and all output."""
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with redirect_stdout(output), redirect_stderr(output), pytest.raises(SystemExit) as stopped:
        main([str(argument) for argument in arguments])
    return stopped.value.code, output.buffer.getvalue().decode()


def fetch(url, headers=(), method="GET"):
    """The status and the text. The URL may hold ``USER:PASSWORD@``."""
    if user := urlsplit(url).netloc.rpartition("@")[0]:
        headers = {**dict(headers), "Authorization": f"Basic {b64encode(user.encode()).decode()}"}
        url = url.replace(f"{user}@", "", 1)
    try:
        response = _OPENER.open(urllib.request.Request(url, None, dict(headers), method=method))
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read().decode()


class Figures:
    """The samples of an exposition."""

    def __init__(self, text):
        self.samples = [
            s for family in text_string_to_metric_families(text) for s in family.samples
        ]

    def all(self, metric, /, **labels):
        named = (s for s in self.samples if s.name == f"gpumatrix_{metric}")
        return [s.value for s in named if s.labels.items() >= labels.items()]

    def one(self, metric, /, **labels):
        (value,) = self.all(metric, **labels)
        return value


def query(prometheus, expr, **more):
    """Each series' labels and value."""
    status, text = fetch(f"{prometheus}/api/v1/query?{urlencode({'query': expr, **more})}")
    assert status in (200, 503), text
    found = json.loads(text)["data"]["result"] if status == 200 else []
    return [(one["metric"], float(one["value"][1])) for one in found]


@contextmanager
def served(location, token=None):
    """The pages, from a thread; gives their address."""
    with (
        closing(WebApp(location, Exporter())) as site,
        Server(site, Access(token), "127.0.0.1", 0) as server,
    ):
        thread = threading.Thread(target=server.serve_forever, args=[0.02])
        thread.start()
        try:
            yield f"http://{server.address}"
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def serve_command(*arguments, **options):
    """A real ``gpumatrix serve``; gives its process and what it says it serves."""
    command = [sys.executable, "-m", "gpumatrix", "serve", "--port", "0", *arguments]
    with running(command, stdout=subprocess.PIPE, text=True, **options) as process:
        said = {}
        while "store" not in said:
            name, value = process.stdout.readline().split(maxsplit=1)
            said[name] = value.strip().rstrip("/")
        yield process, said


@contextmanager
def _prometheus_family(command):
    address = f"127.0.0.1:{free_port()}"
    with running([*command, f"--web.listen-address={address}"], stderr=subprocess.DEVNULL):
        eventually(lambda: fetch(f"http://{address}/-/ready")[0] == 200)
        yield f"http://{address}"


def pushgateway():
    name = "pushgateway" if shutil.which("pushgateway") else "prometheus-pushgateway"
    # Debian's build would otherwise keep what it is sent in a file under /var.
    return _prometheus_family([program(name), "--persistence.file="])


def prometheus(folder, config):
    (folder / "prometheus.yml").write_text(json.dumps(config))
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    return _prometheus_family([program("prometheus"), *flags])
