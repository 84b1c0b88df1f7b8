"""A workbook's table as CSV."""

from __future__ import annotations

import csv
import io
import warnings
import zipfile
from typing import IO, Any

from sage_bench.data.blocks import Reading
from sage_bench.errors import InputError, nearest_choice

XML_BYTES = 6
"""About how much memory a byte of a workbook's XML takes once it is parsed."""
Sparse = list[dict[int, Any]]
"""The filled cells of each row, by their column's number."""


def as_csv(stream: IO[bytes], reading: Reading) -> bytes:
    """Only the cells that hold something count, however far away an empty one is formatted."""
    name = reading.layout.sheet
    try:
        tables, names = _sheets(stream, reading)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl has no error of its own for a damaged file
        raise InputError(f"it is a damaged zip archive or workbook: {error}") from error
    if name is not None and not tables:
        raise InputError(f"there is no sheet {name!r}. {nearest_choice(name, names)}")
    full = [title for title, rows in tables.items() if sum(len(r) > 1 for r in rows[:200]) > 1]
    if len(full) > 1:
        raise InputError(f"the sheets {', '.join(map(repr, full))} hold tables. Set `sheet`.")
    rows = tables[full[0]] if full else []
    columns = sorted(set[int]().union(*rows))
    reading.allowance.check(8 * len(columns) * sum(map(bool, rows)))
    text = io.StringIO()
    csv.writer(text).writerows(map(row.get, columns if row else ()) for row in rows)
    return text.getvalue().encode()


def _sheets(stream: IO[bytes], reading: Reading) -> tuple[dict[str, Sparse], list[str]]:
    """The cells of the sheets that may hold the table, and the names of all."""
    import openpyxl

    allowance, tables = reading.allowance, {}
    with zipfile.ZipFile(stream) as archive:
        allowance.check(XML_BYTES * sum(member.file_size for member in archive.infolist()))
    with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        for sheet in book.worksheets:
            if reading.layout.sheet in (None, sheet.title):
                sheet.reset_dimensions()  # some programs state them wrongly
                tables[sheet.title] = rows = Sparse()
                for values in sheet.values:
                    rows.append({i: cell for i, cell in enumerate(values) if cell is not None})
                    texts = (len(cell) for cell in rows[-1].values() if type(cell) is str)
                    allowance.spend(72 + 8 * len(values) + 6 * sum(texts))
    return tables, book.sheetnames
