"""Texts as the values of metrics' labels, and the way back from such a value to the text."""

from __future__ import annotations

import re
from collections.abc import Iterable

from sqlalchemy import func, select

from gpumatrix.store import Store, rows
from gpumatrix.store.tables import measurements, tests

LONGEST_LABEL = 250
_SHORTENED = re.compile(r"(.*)~[0-9a-f]{16}", re.DOTALL)


def label_value(text: str) -> str:
    """Bounded and valid UTF-8; different texts stay different."""
    if len(text) <= LONGEST_LABEL and text.isprintable():
        return str(text)
    return f"{rows.safe(text)[: LONGEST_LABEL - 17]}~{rows.digest(text) % 2**64:016x}"


def test_of(store: Store, label: str) -> str:
    """The id of the test whose label this is. Any other text comes back as it is."""
    if not (shortened := _SHORTENED.fullmatch(label)):
        return label
    t, start = tests.c, rows.safe(shortened[1])
    query = select(t.name, t.exact).where(func.substr(t.name, 1, len(start)) == start)
    with store.reading() as connection:
        return _among((rows.test_name(*row) for row in connection.execute(query).all()), label)


def measurement_of(store: Store, test: str, label: str) -> str:
    """As ``test_of``, for the name of one of a test's measurements."""
    if not _SHORTENED.fullmatch(label):
        return label
    m, ids = measurements.c, select(tests.c.id).where(tests.c.name == rows.safe(test))
    with store.reading() as connection:
        names = connection.scalars(select(m.name).where(m.test_id.in_(ids)).distinct()).all()
    return _among(names, label)


def _among(texts: Iterable[str], label: str) -> str:
    return next((text for text in texts if label_value(text) == label), label)
