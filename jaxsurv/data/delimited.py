"""The cells of a CSV or TSV file, as text. The columns needed find the header and the separator."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from charset_normalizer import from_bytes

from jaxsurv.errors import InputError
from jaxsurv.spec.expression import clean_name

MAX_TITLE_LINES = 200
SEPARATORS = ",;\t|"

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_BLOCK_BYTES = 1 << 22
_SUMMARY_LABEL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totale|totaal|mean|average):?", re.I)


class Header(NamedTuple):
    names: list[str]
    separator: str
    last_line: int


def decode(raw: bytes, encoding: str | None) -> bytes:
    """A file as UTF-8, with no byte-order mark and with plain line ends."""
    if encoding is None:
        # Scoring the text as prose is turned off: it takes UTF-8 labels such as "≥65" for Windows-1252.
        match = from_bytes(raw, steps=1, chunk_size=1, threshold=100.0, cp_isolation=_ENCODINGS).best()
        if match is None:
            raise InputError('The file is not UTF-8, UTF-16 or Windows-1252 text. Pass `encoding="..."`.')
        text = str(match)
    else:
        try:
            text = raw.decode(encoding)
        except (LookupError, TypeError, UnicodeError) as error:
            raise InputError(f"The file cannot be read with `encoding={encoding!r}`: {error}.") from None
    if "\0" in text[:4096]:
        raise InputError('The file is not text. If it is UTF-16, pass `encoding="utf-16-le"`.')
    return text.removeprefix("\ufeff").encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def find_header(content: bytes, needed: Collection[str]) -> Header:
    """The first row that has every needed column; failing that, the row most like a header."""
    head = [line.decode() for line in itertools.islice(io.BytesIO(content), MAX_TITLE_LINES + 1)]
    candidates = [row for separator in SEPARATORS for row in _rows(head, separator) if any(row.names)]
    if not candidates:
        raise InputError("The file is empty. It needs a header row and a row per subject.")

    def likeness(row: Header) -> tuple[int, int, int]:
        found = len(set(row.names).intersection(needed))
        return found, -row.last_line if found else 0, sum(map(bool, row.names))

    return max(candidates, key=likeness)


def _rows(lines: list[str], separator: str) -> Iterator[Header]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    # With the wrong separator a whole line is one cell, which can pass the module's size limit.
    with contextlib.suppress(csv.Error):
        for cells in reader:
            yield Header([clean_name(cell) for cell in cells], separator, reader.line_num)


def read_cells(content: bytes, header: Header, positions: dict[str, int]) -> pd.DataFrame:
    """The text of the columns at `positions`, indexed by line number, without the blank rows."""
    stream = io.BytesIO(content)
    start = sum(map(len, itertools.islice(stream, header.last_line)))
    if not re.compile(rb"\S").search(content, start):
        raise InputError("The file has a header but no rows.")
    quoted = content.find(b'"', start) >= 0
    irregular: dict[int, str] = {}

    def set_aside(row: pa.csv.InvalidRow) -> str:
        irregular[row.number - 1] = row.text
        return "skip"

    # Unneeded columns are parsed too, a block at a time: they tell a blank row from a subject with gaps.
    fields = [str(position) for position in range(len(header.names))]
    try:
        batches = pa.csv.open_csv(
            pa.BufferReader(pa.py_buffer(content).slice(start)),
            pa.csv.ReadOptions(column_names=fields, use_threads=False, block_size=_BLOCK_BYTES),
            pa.csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(fields, pa.string())),
        )
        parts = [_summarise(batch.columns, positions, quoted) for batch in batches]
        squared = [
            next(csv.reader([t], delimiter=header.separator, skipinitialspace=True))
            for t in irregular.values()
        ]
    except (pa.ArrowInvalid, csv.Error) as error:
        raise InputError(
            f"The file cannot be split into rows ({error}). Look for an unclosed quote."
        ) from None

    padded = [[row[i] if i < len(row) else "" for row in squared] for i in range(len(fields))]
    parts.append(_summarise([pa.array(column, pa.string()) for column in padded], positions, quoted))
    cells, blank, breaks = zip(*parts, strict=True)
    records = np.arange(sum(map(len, blank)))
    order = np.argsort(np.r_[np.delete(records, list(irregular)), list(irregular)], kind="stable")
    spans = np.concatenate(breaks)[order] + 1
    lines = header.last_line + 1 + np.cumsum(spans) - spans

    if spans[-1] > 1 and content.count(b'"', start) % 2:
        raise InputError(f"A quote on line {lines[-1]} is never closed. Close or remove it.")
    for record, row in zip(irregular, squared, strict=True):
        if "".join(row[len(fields) :]).strip():
            raise InputError(
                f"Line {lines[record]} has {len(row)} cells but the header has {len(fields)}. "
                f"Name every column, and quote each cell that holds {header.separator!r}."
            )
    kept = ~np.concatenate(blank)[order]
    _refuse_summary_label(content, header, lines[kept])
    columns = {name: pa.chunked_array([part[name] for part in cells]).take(order[kept]) for name in positions}
    return pd.DataFrame({name: pd.array(column, "str") for name, column in columns.items()}, lines[kept])


def _summarise(
    columns: list[pa.Array], positions: dict[str, int], quoted: bool
) -> tuple[dict[str, pa.Array], np.ndarray, np.ndarray]:
    """A block's needed cells, which of its rows are blank, and the line breaks inside each row."""
    blank = np.ones(len(columns[0]), bool)
    breaks = np.zeros(len(blank), np.int32)
    for column in columns:
        if blank.any():
            blank &= pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() == 0
        if quoted and len(column) and b"\n" in column.buffers()[2].to_pybytes():
            breaks += pc.count_substring(column, "\n").to_numpy()
    return {name: columns[position] for name, position in positions.items()}, blank, breaks


def _refuse_summary_label(content: bytes, header: Header, lines: np.ndarray) -> None:
    """A last row that starts with "Total", a word found on no other row, is not a subject."""
    tail = content[-65536:].decode(errors="ignore").rstrip(f' \t\n"{header.separator}')
    label = tail.rpartition("\n")[2].lstrip(f' "{header.separator}').split(header.separator)[0].strip(' "')
    if len(lines) > 1 and _SUMMARY_LABEL.fullmatch(label):
        in_header = sum(name.count(label) for name in header.names)
        if content.count(label.encode()) - in_header == 1:
            raise InputError(f"Line {lines[-1]} is a totals row (`{label}`), not a subject. Remove it.")
