"""Writes the report files of a job's controllers on the driver's machine.

Targets that were given the same path share it: JUnit and benchmarks are joined, and the others
get a file each.
"""

from __future__ import annotations

import html
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

from gpumatrix.model import DEFAULT_VARIANT, Incident, IncidentKind, Target, Verdict
from gpumatrix.model.controller import ReportFile, ReportFormat
from gpumatrix.model.files import File
from gpumatrix.node.process import files

Reports = Sequence[tuple[Target, ReportFile]]


def write_reports(reports: Reports, root: Path) -> list[Incident]:
    """Returns what the user should know. A report that cannot be written is no pass."""
    by_path: dict[Path, list[tuple[Target, ReportFile]]] = defaultdict(list)
    for target, report in reports:
        given = os.path.expanduser(os.path.expandvars(report.path))
        by_path[Path(os.path.normpath(root / given))].append((target, report))
    incidents: list[Incident] = []
    for path, alike in by_path.items():
        given = alike[0][1].path
        left_out = [file for _, report in alike for file in report.files if file.data is None]
        try:
            if left_out:
                raise OSError(0, f"{left_out[0].name} stayed on its node: {left_out[0].left_out}")
            incidents += _write(path, alike)
        except (OSError, ValueError, ElementTree.ParseError) as error:
            message = f"cannot write pytest's report {given}: {getattr(error, 'strerror', error)}"
            incidents.append(Incident(IncidentKind.NOT_JUDGED, message, Verdict.INCOMPLETE))
    return incidents


def _write(path: Path, reports: Reports) -> Iterator[Incident]:
    format, given, first = reports[0][1]
    if len({report.files for _, report in reports}) == 1 and format is ReportFormat.OTHER:
        _put(path, _content(reports[0][1]))
    elif len(reports) == 1:
        _put(path, _content(reports[0][1]))
        files.write([file for file in first if "/" in file.name], path.parent)
    elif format is ReportFormat.JUNIT:
        _put(path, _joined_junit(reports))
    elif format is ReportFormat.BENCHMARKS:
        _put(path, _joined_benchmarks(reports))
    elif format is ReportFormat.HTML:
        folders = [f"{path.stem}-{name}" for name in _file_names(reports)]
        for folder, (_, report) in zip(folders, reports, strict=True):
            files.write(report.files, path.with_name(folder))
        _put(path, _index(reports, [f"{folder}/{_main(reports[0][1]).name}" for folder in folders]))
    else:
        names = [f"{path.stem}-{name}{path.suffix}" for name in _file_names(reports)]
        for name, (_, report) in zip(names, reports, strict=True):
            _put(path.with_name(name), _content(report))
        _put(path, _content(reports[-1][1]))
        message = f"{given} holds {reports[-1][0]} alone; each target has its own: "
        yield Incident(IncidentKind.NOTE, message + ", ".join(names))


def _main(report: ReportFile) -> File:
    """The others lie in folders beside it."""
    return next(file for file in report.files if "/" not in file.name)


def _content(report: ReportFile) -> bytes:
    return _main(report).data or b""


def _put(path: Path, data: bytes) -> None:
    """In place, as pytest would: the path may be a link, or a device."""
    if not (path.is_file() and path.read_bytes() == data):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def _label(target: Target) -> str:
    return f"{target.suite} on {target.place}"


def _file_names(reports: Reports) -> list[str]:
    names: list[str] = []
    for (suite, variant, hardware), _ in reports:
        words = [suite, *[variant] * (variant != DEFAULT_VARIANT), hardware]
        name = re.sub(r"[^\w.-]", "_", "-".join(words))
        names.append(f"{name}-{len(names)}" if name in names else name)
    return names


def _joined_junit(reports: Reports) -> bytes:
    """One ``testsuite`` for each target."""
    joined = ElementTree.Element("testsuites", name="pytest tests")
    for target, report in reports:
        for suite in ElementTree.fromstring(_content(report)).iter("testsuite"):
            suite.set("name", f"{suite.get('name')}: {_label(target)}")
            joined.append(suite)
    return bytes(ElementTree.tostring(joined, encoding="utf-8", xml_declaration=True))


def _joined_benchmarks(reports: Reports) -> bytes:
    """Each benchmark names its target in ``extra_info``. The rest is the first target's."""
    documents = [(target, json.loads(_content(report))) for target, report in reports]
    benchmarks = [
        {**benchmark, "extra_info": {**target._asdict(), **benchmark["extra_info"]}}
        for target, document in documents
        for benchmark in document["benchmarks"]
    ]
    return json.dumps({**documents[0][1], "benchmarks": benchmarks}, indent=4).encode()


def _index(reports: Reports, links: list[str]) -> bytes:
    items = "".join(
        f'<li><a href="{quote(link)}">{html.escape(_label(target))}</a></li>\n'
        for (target, _), link in zip(reports, links, strict=True)
    )
    head = '<!DOCTYPE html>\n<meta charset="utf-8">\n<title>pytest reports</title>\n'
    return f"{head}<h1>pytest reports</h1>\n<ul>\n{items}</ul>\n".encode()
