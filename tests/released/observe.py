"""What a gpumatrix offers, and what it reports from a store, as JSON.

This file runs under the release, which gives the expected values, and under today's code. So it
uses released names only.

    python observe.py interface | reports STORE | served STORE
"""

import csv
import dataclasses
import enum
import html
import importlib.util
import inspect
import io
import json
import re
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import typer.main
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

import gpumatrix
from gpumatrix.cli import build_app

#: The modules that the release's docs, docstrings and entry points name.
MODULES = {
    "gpumatrix": gpumatrix.__all__,
    "gpumatrix.cli": ["main"],
    "gpumatrix.history": [
        *("Change", "Series", "Summary", "accept", "latest_run", "render", "series"),
        *("skipped_everywhere", "summarize", "update"),
    ],
    "gpumatrix.matrix": ["Matrix", "Rule", "Suite"],  # what load_matrix gives
    "gpumatrix.matrix.schema": [],
    "gpumatrix.records": [  # what a Store takes and gives
        *("Attempt", "Comparison", "Device", "Facts", "Finding", "FindingKind", "Incident"),
        *("IncidentKind", "Measurement", "RunKind"),
    ],
    "gpumatrix.runner.plugin": ["pytest_addoption", "gpu_benchmark", "hardware"],
    "gpumatrix.store.tables": ["metadata", "runs", "results", "tests", "measurements"],
    "gpumatrix.store.versions": ["REVISIONS"],
}


def interface():
    names = {
        module: {name: _describe(getattr(importlib.import_module(module), name)) for name in names}
        for module, names in MODULES.items()
    }
    app = typer.main.get_command(build_app())
    commands = {name: _command(one) for name, one in {"": app, **app.commands}.items()}
    schema = Path(gpumatrix.__file__).parent / "matrix" / "hardware_matrix.schema.json"
    schema = json.loads(schema.read_text())
    matrix = sorted(set(_keys(schema, schema)))
    return {"names": names, "commands": commands, "matrix": matrix, "metrics": _metrics()}


def _metrics():
    """Some appear only with a GPU or a fault, so they are read from the catalogue."""
    home = "metrics" if importlib.util.find_spec("gpumatrix.metrics") else "report.metrics"
    catalogue = importlib.import_module(f"gpumatrix.{home}.catalogue").METRICS
    return {name: labels.split() for name, (labels, *_) in catalogue.items()}


def _describe(thing):
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        return _signature(thing)
    if not inspect.isclass(thing):
        return {}
    public = [name for name in dir(thing) if not name.startswith("_")]
    if issubclass(thing, enum.Enum):
        return {"values": {member.name: member.value for member in thing}}
    members = {name: _describe(getattr(thing, name, None)) for name in public}
    if dataclasses.is_dataclass(thing):
        members |= {f.name: {} for f in dataclasses.fields(thing) if not f.name.startswith("_")}
    return _signature(thing) | {"members": members}


def _signature(function):
    parameters = inspect.signature(function).parameters.values()
    return {
        "positional": [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD],
        "keywords": [p.name for p in parameters if p.kind is not p.POSITIONAL_ONLY],
        "required": [p.name for p in parameters if p.default is p.empty],
        "defaults": {
            p.name: p.default for p in parameters if isinstance(p.default, str | int | float)
        },
    }


def _command(command):
    options = [one for one in command.params if one.param_type_name == "option"]
    return {
        "arguments": [one.nargs for one in command.params if one not in options],
        "required": [one.opts[0] for one in options if one.required],
        "flags": {
            flag: {
                "takes_value": not (one.is_flag or one.count),
                "repeats": one.multiple,
                "variable": one.envvar,
            }
            for one in options
            for flag in (*one.opts, *one.secondary_opts)
        },
    }


def _keys(node, schema, path=""):
    """Each key of the matrix with its place, and each word that it may take."""
    if not isinstance(node, dict):
        return
    if "$ref" in node:
        yield from _keys(schema["$defs"][node["$ref"].rpartition("/")[2]], schema, path)
    yield from (f"{path}={word}" for word in node.get("enum", ()))
    for name, inner in node.get("properties", {}).items():
        yield f"{path}/{name}"
        yield from _keys(inner, schema, f"{path}/{name}")
    for inner in (*node.get("anyOf", ()), *node.get("oneOf", ()), node.get("items")):
        yield from _keys(inner, schema, path)
    for inner in (node.get("additionalProperties"), *node.get("patternProperties", {}).values()):
        yield from _keys(inner, schema, f"{path}/*")


def reports(location):
    app = build_app()

    def written(*words):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "output")
            ran = CliRunner().invoke(app, [*words, str(file), "--store", location])
            assert ran.exit_code == 0, (words, ran.output, ran.exception)
            return file.read_text()

    def table(name):
        return list(csv.DictReader(io.StringIO(written("export", "--table", name, "-o"))))

    with gpumatrix.Store.open(location, create=False) as store:
        ids = [str(run.id) for run in store.runs()]
    return {
        "runs": {run: json.loads(written("report", run, "-q", "--json")) for run in ids},
        "history": json.loads(written("history", "--profile", "nightly", "--json")),
        "backfill": written("export", "--format", "openmetrics", "-o"),
        "tables": {name: table(name) for name in ("results", "benchmarks", "runs")},
    }


def served(location, addresses=None):
    """The metrics, and one address of each form that the pages link to. All must answer."""
    command = [sys.executable, "-P", "-m", "gpumatrix", "serve", "--port=0", "--store", location]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            base = server.stdout.readline().split()[1].rstrip("/")

            def get(address):
                with urllib.request.urlopen(base + address) as response:
                    return response.read().decode()

            queue, forms = list(addresses or ["/"]), set()
            for address in queue:
                for link in re.findall(r'(?:href|src)="([^"#:]+)"', get(address)):
                    link = "/" + html.unescape(link).lstrip("./")
                    if not addresses and (form := re.sub("=[^&]*", "", link)) not in forms:
                        forms.add(form)
                        queue.append(link)
            families = list(text_string_to_metric_families(get("/metrics")))
        finally:
            server.terminate()
    samples = [[s.name, s.labels, s.value] for family in families for s in family.samples]
    return {"addresses": queue, "samples": samples}


if __name__ == "__main__":
    json.dump(globals()[sys.argv[1]](*sys.argv[2:]), sys.stdout)
