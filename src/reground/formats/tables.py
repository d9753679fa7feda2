"""CSV files: reading them as a spreadsheet saves them, and writing them for one to open."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from reground.errors import InputError
from reground.formats.files import read_text

Cell = str | float | bool | None


def read_table(path: Path, columns: Sequence[str]) -> dict[str, dict[str, str]]:
    """The cells of `columns`, by the file and line of each row. Title rows and blank rows are skipped."""
    text, fewest = read_text(path), list(columns)
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if any(map(str.strip, row))]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Mend the file there.") from None
        for at, (_, row) in enumerate(rows[:10]):
            header = [cell.lower() for cell in row]
            fewest = min(fewest, [column for column in columns if column.lower() not in header], key=len)
            if not fewest:
                return {
                    f"{path}, line {line}": _cells(f"{path}, line {line}", row, header, columns)
                    for line, row in rows[at + 1 :]
                }
    raise InputError(f"{path} has no column {', '.join(fewest)}. Use the benchmark's published file.")


def _cells(place: str, row: list[str], header: list[str], columns: Sequence[str]) -> dict[str, str]:
    if any(row[len(header) :]):
        raise InputError(f"{place} has more cells than the header. Put quotes around text with a separator in it.")
    cells = dict(zip(header, row, strict=False))
    return {column: cells.get(column.lower(), "") for column in columns}


def table_bytes(rows: Sequence[Mapping[str, Cell]]) -> bytes:
    """Text that does not begin with a letter gets an apostrophe, or a spreadsheet may read a formula or date."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    for cells in (map(row.get, columns) for row in rows):
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell and not cell[0].isalpha() else cell for cell in cells
        )
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")  # Excel needs the mark
