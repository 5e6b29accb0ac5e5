"""Templates, static files and links. Every value is escaped and made printable."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from gpumatrix.model import DEFAULT_VARIANT, Outcome, ProfileLabel
from gpumatrix.summary import status, wording
from gpumatrix.summary.gate import finding_tone
from gpumatrix.summary.run import SIMULATED, SectionKind
from gpumatrix.text import count, first_line, printable, size

STATIC = Path(__file__).with_name("static")
STYLES = ("vendor/uPlot.min.css", "pages.css")
SCRIPTS = ("vendor/uPlot.iife.min.js", "pages.js")

# Colour only repeats what these marks and the words say.
_MARKS = {"good": "✓", "bad": "✕", "warn": "!", "plain": "·"}


@dataclass(frozen=True)
class Page:
    """What a page's function returns: the name of a template, and the values that it reads."""

    template: str
    values: Mapping[str, Any] = field(default_factory=dict)


def render(page: Page, **more: Any) -> str:
    return _environment().get_template(page.template).render({**page.values, **more})


def compile_templates() -> None:
    """For a server, whose first reader would otherwise wait for this."""
    for name in _environment().list_templates():
        _environment().get_template(name)


def url(path: str, **query: object) -> str:
    """Relative, and every page is at the top level, so a proxy may serve them under a prefix."""
    given = [_parameter(key, str(value)) for key, value in query.items() if value not in (None, "")]
    return f"./{path}?{'&'.join(given)}" if given else f"./{path}"


@lru_cache(maxsize=1024)  # a table of tests names each one in several links
def _parameter(key: str, value: str) -> str:
    return urlencode({key: value}, quote_via=quote, errors="surrogatepass")


def variant_query(variant: str, among: Sequence[str]) -> str:
    """The variant for a link; nothing where the default one is all that there is."""
    return "" if {variant, *among} == {DEFAULT_VARIANT} else variant


def _finalize(value: object) -> object:
    if isinstance(value, str):
        return value if value.isprintable() or isinstance(value, Markup) else printable(value)
    return "" if value is None else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    helpers = (
        *(wording.change, wording.duration, wording.figure, wording.moment, wording.one_line),
        *(wording.percent, wording.reproduce, wording.versions),
        *(
            wording.without_folders,
            status.is_running,
            status.name_of,
            status.tone_of,
            status.verdict_of,
        ),
        *(finding_tone, wording.in_variant, count, first_line, size, url, variant_query),
    )
    environment.globals.update({helper.__name__: helper for helper in helpers})
    environment.globals.update(
        DEFAULT_VARIANT=DEFAULT_VARIANT,
        MARKS=_MARKS,
        OUTCOMES=status.ORDER,
        Outcome=Outcome,
        SCRIPTS=SCRIPTS,
        SIMULATED=SIMULATED,
        SectionKind=SectionKind,
        STYLES=STYLES,
        VERDICT_TONES=status.VERDICT_TONES,
        standalone=False,
        label_of=ProfileLabel.of,
    )
    environment.filters["json"] = lambda value: json.dumps(value, separators=(",", ":"))
    return environment
