"""Graphs kept as tables: edge lists and labelled matrices."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pandas as pd

from jaxsurv.data.delimited import MAX_TITLE_LINES
from jaxsurv.data.graph import Graph
from jaxsurv.data.labels import join, number_of, region_label
from jaxsurv.errors import InputError, quoted
from jaxsurv.spec.expression import clean_name

_SEPARATORS = "\t;|, "  # of those that split as many lines, the first is the least likely inside a label
_END_NAMES = [("from", "to"), ("source", "target"), ("focal", "neighbor"), ("i", "j")]
_END_NAMES += [("region", "neighbour"), ("region", "neighbor")]
_WEIGHT_NAMES = ("weight", "weights", "w")
_FEW_PAIRS = 5
_ABSENT = re.compile(r"(?i:n/?a|nan|null|none|<na>|#n/a|#[a-z/0]+[!?])|[-.]|\\N")


def unlabelled_matrix() -> InputError:
    return InputError(
        "A matrix needs the regions' labels on its rows and its columns, since regions are never joined by "
        "position. Pass `pd.DataFrame(matrix, index=labels, columns=labels)`."
    )


def _mislabelled_matrix(frame: pd.DataFrame) -> InputError:
    for rows, columns in ((frame.iloc[:, 0], frame.columns[1:]), (frame.index, frame.columns)):
        down, across = ({*map(region_label, names)} for names in (rows, columns))
        if (
            not isinstance(rows, pd.RangeIndex)
            and len(down & across) > max(2, len(across) / 2)
            and down != across
        ):
            return InputError(
                f"A matrix's rows and columns must have the same labels, and only one has "
                f"{quoted(sorted(down ^ across))}. Correct or remove them."
            )
    return unlabelled_matrix()


def end_columns(names: Sequence[object]) -> list[int]:
    """The positions of an edge list's two ends, if they have usual names."""
    folded = [clean_name(name).casefold() for name in names]
    return next(([folded.index(end) for end in ends] for ends in _END_NAMES if {*ends} <= {*folded}), [])


def from_text(text: str) -> Graph:
    rows = _split(text)
    head = [[cell for cell in row if cell] for row in rows[:MAX_TITLE_LINES]]
    named = next((k for k, cells in enumerate(head) if end_columns(cells)), None)
    widest = max(map(len, head))
    # A matrix's header lacks its corner; titles are narrower still.
    first = (
        named if named is not None else next(k for k, c in enumerate(head) if len(c) >= max(2, widest - 1))
    )
    header, body = rows[first], rows[first + 1 :]
    if widest > 2 and body and all(len(row) == len(header) + 1 and row[-1] for row in body):
        header = ["", *header]  # R leaves out the name of the row labels' column
    cells = _padded([header, *body])
    cells = cells.loc[:, (cells != "").any()]
    frame = cells[1:].set_axis(cells.iloc[0].tolist(), axis="columns")
    if named is None and frame.shape[1] == 2:
        if list(frame.columns) == ["0", "1"] and not frame.isin(["0"]).any(axis=None):
            raise InputError(
                "The first row, `0,1`, could be an edge or the header that pandas gives to unnamed columns. "
                "Head the columns `from` and `to`."
            )
        numerals = all(number_of(name) is not None for name in frame.columns)
        if numerals or frame.isin(list(frame.columns)).any(axis=None):  # the first row is an edge
            frame = _padded(rows)[cells.columns]
    return from_frame(frame, from_file=True)


def _padded(rows: list[list[str]]) -> pd.DataFrame:
    width = max(map(len, rows))
    return pd.DataFrame(np.array([row + [""] * (width - len(row)) for row in rows], object), dtype=object)


def _split(text: str) -> list[list[str]]:
    """The stripped cells of the rows that are not blank."""

    def rows(separator: str, count: int | None = None) -> list[list[str]]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        stripped = ([cell.strip() for cell in row] for row in islice(reader, count))
        return [row for row in stripped if any(row) and not re.match("#+( |$)|```", row[0])]

    try:
        split = {s: sum(sum(map(bool, row)) > 1 for row in rows(s, MAX_TITLE_LINES)) for s in _SEPARATORS}
        if re.search(f"^[^#\n]*[{_SEPARATORS[:-1]}]", text[:65536], re.MULTILINE):
            del split[" "]
        most = max(split.values())
        if not most:
            raise InputError(
                "The file is not an edge list, a matrix, GeoJSON, or a GAL, INLA or BayesX graph."
            )
        return rows(next(separator for separator, count in split.items() if count > most / 2))
    except csv.Error as error:
        raise InputError(
            f"The file cannot be split into rows ({error}). Look for an unclosed quote."
        ) from None


def from_frame(frame: pd.DataFrame, from_file: bool = False) -> Graph:
    (rows, columns), ends = frame.shape, end_columns(list(frame.columns))
    square = not ends and not from_file and rows == columns and not isinstance(frame.columns, pd.RangeIndex)
    if square and (order := _matching(frame.index, frame.columns)) is not None:
        return _from_matrix(frame, order)
    labels_first = not ends and columns == rows + 1 > 2
    if labels_first and (order := _matching(frame.iloc[:, 0], frame.columns[1:])) is not None:
        return _from_matrix(frame.iloc[:, 1:], order)
    if not ends and columns > 3 and abs(columns - rows) <= 2:
        raise _mislabelled_matrix(frame)
    if not ends and rows == columns == 3 and isinstance(frame.columns, pd.RangeIndex):
        raise unlabelled_matrix()
    names = [clean_name(name).casefold() for name in frame.columns]
    weights = [k for k, name in enumerate(names) if name in _WEIGHT_NAMES][:1] if columns > 2 else []
    numbering = columns > 2 and names[0] in ("", "unnamed: 0")
    ends = ends or [k for k in range(numbering, columns) if k not in weights]
    if len(ends) != 2:
        raise InputError(
            f"An edge list has two columns of labels, and this has {quoted(frame.columns)}. "
            "Keep two, or name them `from` and `to`."
        )
    pairs = frame.iloc[:, ends].astype(object)
    if not from_file and not end_columns(names):
        _refuse_edge_as_header(pairs)
    if not end_columns(names) and rows > _FEW_PAIRS and len(pd.unique(pairs.to_numpy().ravel())) == 2 * rows:
        raise InputError(
            f"No label occurs twice in {quoted(pairs.columns)}, so this looks like a list of regions. "
            "Give the edges; if these are they, name the columns `from` and `to`."
        )
    if not weights:
        return from_ends(pairs, from_file, blanks_are_islands=True)
    weight = _numbers(frame.iloc[:, weights], "An edge's weight")[:, 0]
    _refuse_weighted(pd.factorize(pairs.iloc[:, 0])[0][weight > 0], weight[weight > 0])
    one, other = pairs.to_numpy().T  # a weight of 0 names two regions, but no edge
    named = np.column_stack([other, other])[weight == 0]
    return from_ends(pd.DataFrame(np.r_[np.c_[one, np.where(weight > 0, other, one)], named]), from_file)


def _refuse_edge_as_header(pairs: pd.DataFrame) -> None:
    """`pd.read_csv` takes the first edge of a file without a header for the columns' names."""
    labels = {*map(region_label, pd.unique(pairs.to_numpy().ravel()))}
    if any(isinstance(name, str) and region_label(name) in labels for name in pairs.columns):
        raise InputError(
            f"The edge list's columns are named {quoted(pairs.columns)}, which looks like its first edge. "
            "Pass the file's path, or name the columns `from` and `to`."
        )


def from_ends(pairs: pd.DataFrame, from_file: bool = False, blanks_are_islands: bool = False) -> Graph:
    """From two columns of labels. A row with one label, or with the same one twice, only names a region."""
    codes, distinct = pd.factorize(pairs.to_numpy(object).ravel())
    names = np.array([*map(region_label, distinct), ""], object)  # an absent value's code, -1, picks the last
    absent = np.array([from_file and bool(_ABSENT.fullmatch(name)) for name in names])
    if all(number_of(name) is not None for name in names[~absent] if name):
        names[absent] = ""
    merged, labels = pd.factorize(pd.Series(names, dtype=object).mask(names == "").to_numpy())
    ends = merged[codes].reshape(-1, 2)
    _refuse_lost_zeros(labels, ends)
    edges = ends[(ends >= 0).all(axis=1)]
    graph = Graph.of(labels.tolist(), edges)
    lone = ends[(ends < 0).sum(axis=1) == 1].max(axis=1)
    if blanks_are_islands and len(lost := np.intersect1d(lone, edges[edges[:, 0] != edges[:, 1]])):
        raise InputError(
            f"An edge of {quoted(labels[lost])} lacks its other end. Fill it in, or remove the row: "
            "only an island has a row with one label."
        )
    for code in set(merged[absent]) - {-1, *ends[:, 0].tolist()}:
        partners = edges[edges[:, 1] == code, 0]
        if (np.bincount(edges.ravel())[partners] == 1).all():
            raise InputError(
                f"`{labels[code]}` could be a region, or mean that {quoted(labels[partners], 3)} has no "
                "neighbour. Leave an island's second cell empty, or list the region in the first column too."
            )
    return graph


def _refuse_lost_zeros(labels: np.ndarray, ends: np.ndarray) -> None:
    """One column read as text and the other as numbers would make two regions of each."""
    sides = [labels[np.unique(side[side >= 0])] for side in ends.T]
    padded = [{number_of(name): name for name in side if re.fullmatch("0[0-9]+", name)} for side in sides]
    own = {*sides[0]} & {*sides[1]}
    for kept, lost, other in ((padded[0], padded[1], sides[1]), (padded[1], padded[0], sides[0])):
        for name in other if kept and not lost else ():
            if number_of(name) in kept and name not in own:
                raise InputError(
                    f"One column of the edge list has `{kept[number_of(name)]}` and the other `{name}`. "
                    "Read both columns as text; or, if these are two regions, list each edge both ways."
                )


def _matching(rows: pd.Index | pd.Series, columns: pd.Index) -> np.ndarray | None:
    """Each row's column, if they have the same labels."""
    names = [region_label(name) for name in columns]
    if len(set(names)) < len(names):
        return None
    order = join([region_label(name) for name in rows], names, "the matrix's rows")
    return order if sorted(order) == list(range(len(names))) else None


def _from_matrix(frame: pd.DataFrame, order: np.ndarray) -> Graph:
    matrix = _numbers(frame, "A matrix's entry")
    matrix[np.arange(len(order)), order] = 0
    rows, columns = np.nonzero(matrix)
    _refuse_weighted(rows, matrix[rows, columns])
    return Graph.of([region_label(name) for name in frame.columns], np.column_stack([order[rows], columns]))


def _numbers(frame: pd.DataFrame, subject: str) -> np.ndarray:
    """An empty cell is 0."""
    codes, distinct = pd.factorize(frame.to_numpy().ravel())
    words = {"": "0", "true": "1", "false": "0"}
    texts = [words.get(text := str(cell).casefold(), text).replace(",", ".") for cell in distinct]
    values = pd.to_numeric(pd.Series([*texts, "0"]), errors="coerce").to_numpy(float)
    if (bad := ~(np.isfinite(values) & (values >= 0))[:-1]).any():
        raise InputError(
            f"{subject} must be 1 for neighbours and 0 otherwise, not {quoted(distinct[bad], 3)}."
        )
    return values[codes].reshape(frame.shape)


def _refuse_weighted(region: np.ndarray, weight: np.ndarray) -> None:
    """Rows scaled to sum to 1 still say only who the neighbours are."""
    usual = pd.Series(weight).groupby(region).transform("max").to_numpy()
    if not np.allclose(weight, usual, rtol=1e-3, atol=0):
        raise InputError(
            "The graph gives a region's neighbours different weights, and the model has none. "
            "Give 1 for neighbours and 0 otherwise."
        )
