"""Measurements as TritonBench writes them: semicolons, and ``<backend>-<metric>`` columns."""

import csv
import io
import itertools
import re

#: A number by its decimal mark, with or without marks between its thousands.
_NUMBERS = {
    mark: re.compile(rf"-?(\d+|[1-9]\d{{0,2}}([{other}\s']\d{{3}})+)([{mark}]\d+)?([eE][+-]?\d+)?")
    for mark, other in (".,", ",.")
}


def metrics(measurement):
    found = {
        "latency": measurement.seconds * 1e3,  # milliseconds
        "tflops": measurement.tflops,
        "gbps": measurement.gbps,
        **measurement.extra,
    }
    return {f"{measurement.name}-{k}": f"{v:.6g}" for k, v in found.items() if v is not None}


def update(path, key, measurements):
    """Set one row, and keep the others: each test may run in a process of its own."""
    new = key | {k: v for m in measurements for k, v in metrics(m).items()}
    rows = [row for row in read(path) if any(row.get(k) != v for k, v in key.items())]
    # A spreadsheet's user may have changed the case of a heading.
    ours = {name.casefold(): name for name in new}
    rows = [{ours.get(k.casefold(), k): v for k, v in row.items()} for row in rows] + [new]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(
            file, list(dict.fromkeys(k for r in rows for k in r)), delimiter=";"
        )
        writer.writeheader()
        writer.writerows(rows)


def read(path):
    """The rows of a table that ``update`` wrote, and that a spreadsheet may have saved again.

    Raises ValueError where writing the rows back would lose or misplace anything.
    """
    try:
        text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        lines = _lines(text)
        return _with_plain_numbers(_rows(lines)) if lines else []
    except UnicodeDecodeError:
        raise ValueError(f"{path}: not UTF-8; save it as 'CSV UTF-8'") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def _lines(text):
    """The number and the cells of each line that has any, from the headings on."""
    text = re.sub(r"\Asep=[;,\t].*", "", text)
    for delimiter in ";,\t":
        # Where commas are the custom, a spreadsheet pads each line of semicolons with commas.
        source = re.sub(r"(?m),+$", "", text) if delimiter == ";" else text
        reader = csv.reader(
            io.StringIO(source), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        lines = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        filled = (line for line in lines if any(line[1]))
        try:
            first = next(filled, None)
        except csv.Error:
            continue
        if first is None:
            return []
        if "x_val" in map(str.casefold, first[1]):
            try:
                return [first, *filled]
            except csv.Error as error:
                raise ValueError(f"line {reader.line_num}: {error}") from None
    raise ValueError(
        "the first line has no heading 'x_val' between semicolons, commas or tabs; "
        "remove what stands above the headings, or name another file"
    )


def _rows(lines):
    (number, names), *body = lines
    names = [name.lower() if name.lower() in ("x_val", "hardware") else name for name in names]
    folded = [name.casefold() for name in names]
    if twice := next((name for name in folded if name and folded.count(name) > 1), None):
        raise ValueError(f"line {number}: the heading {twice!r} stands twice")
    rows = []
    for number, cells in body:
        pairs = list(itertools.zip_longest(names, cells, fillvalue=""))
        if stray := next((cell for name, cell in pairs if cell and not name), None):
            raise ValueError(f"line {number}: {stray!r} stands under no heading")
        rows.append({name: cell for name, cell in pairs if name})
    return rows


def _with_plain_numbers(rows):
    """A column must not mix ways of writing numbers. "1,234" is read as the rest of the file is."""
    cells = [
        (row, name, marks)
        for row in rows
        for name, cell in row.items()
        if "-" in name and (marks := [m for m, form in _NUMBERS.items() if form.fullmatch(cell)])
    ]
    used = {marks[0] for _, _, marks in cells if len(marks) == 1}
    for row, name, marks in cells:
        cell = row[name]
        if len(marks) == 2 and len(used) == 1:
            marks = list(used)
        elif len(marks) == 2 and ("," in cell or ("." in cell and used)):
            raise ValueError(
                f"{row['x_val']}, {name}: the mark in {cell!r} may stand for decimals or "
                "thousands; write all numbers with a decimal point and no other mark"
            )
        row[name] = re.sub(rf"[^-+\deE{marks[0]}]", "", cell).replace(",", ".")
    return rows
