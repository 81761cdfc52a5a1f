"""What a column of text holds: numbers (with either decimal mark), booleans or labels."""

from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxsurv.data.rows import Table
from jaxsurv.errors import InputError, quoted
from jaxsurv.spec.expression import Role, clean_name

MAX_IMPLICIT_LEVELS = 100
MAX_NUMERAL_LEVELS = 20

_MISSING = r"(?i:n/?a|nan|null|<na>|#n/a|#null!|#div/0!|#value!|#num!|#ref!)|[.?]|\\N"
_MISSING_NUMBER = rf"{_MISSING}|(?i:none)|[-\x{{2013}}\x{{2014}}]"
_SPACERS = r"[ '\x{a0}\x{2009}\x{202f}\x{2019}]"
_NUMBER = {
    mark: (
        rf"[-+\x{{2212}}]?(((\d+|[1-9]\d{{0,2}}(([{other}]|{_SPACERS})\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][-+]?\d+)?|(?i:inf|infinity))"
    )
    for mark, other in (".,", ",.")
}
_DATE = r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}.*|\d+:\d\d.*"
DATE_REMEDY = "Give a number, such as `(end - start) / pd.Timedelta(days=1)`."


def label(value: object) -> str:
    """A level's name. Equal numbers share one, whatever their type."""
    if isinstance(value, bool | np.bool_) or (isinstance(value, float | np.floating) and value.is_integer()):
        value = int(value)
    return clean_name(value)


class TextColumn:
    """A column's distinct cells, stripped. Each is examined once, however many rows hold it."""

    def __init__(self, table: Table, name: str, role: Role, from_file: bool) -> None:
        self.table, self.name, self.role, self.from_file = table, name, role, from_file
        column = table.frame[name]
        self.declared = isinstance(column.dtype, pd.CategoricalDtype)
        if self.declared:
            column = column.cat.remove_unused_categories()
            self.codes, distinct = column.cat.codes.to_numpy(), [label(c) for c in column.cat.categories]
        else:
            self.codes, distinct = pd.factorize(column)
        # An absent value has the code -1, which picks the empty cell added here.
        cells = pa.chunked_array(pa.array(pd.array(distinct, "str")), pa.large_string()).chunks
        self.cells = pc.utf8_trim_whitespace(pa.concat_arrays([*cells, pa.array([""], pa.large_string())]))
        if from_file and self.match('".*"').any():
            self.cells = pc.replace_substring_regex(self.cells, r'^"\s*(.*?)\s*"$', r"\1")
        self.present = ~self.match(f"|{_MISSING_NUMBER}")
        self.fits = {mark: self.match(pattern) for mark, pattern in _NUMBER.items()}
        self.numeral = self.fits["."] | self.fits[","]
        self.words = self.present & ~self.numeral

    def match(self, pattern: str) -> np.ndarray:
        return pc.match_substring_regex(self.cells, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)

    def _refuse(self, cells: np.ndarray, problem: str, remedy: str) -> None:
        examples = quoted(self.cells.filter(cells)[:3].to_pylist())
        self.table.refuse(cells[self.codes], f"`{self.name}` {problem}: {examples}", remedy)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The decimal marks under which every numeral in the column is a number."""
        return {mark for mark, fits in self.fits.items() if fits[self.numeral].all()}

    def parse(self, usual_mark: str | None) -> np.ndarray | pd.Categorical:
        """`usual_mark` is the table's decimal mark, which settles cells such as 1,234."""
        if self.role == "text" or (self.declared and self.role in ("label", "any", "key")):
            return self._labels()
        if self.words.any() and self.match("(?i:true|false)")[self.present].all():
            return self._spread(self.match("(?i:true)")[self.present])
        if self.role == "key":
            whole = self.from_file and self.match(r"-?(0|[1-9]\d{0,14})(\.0+)?")[self.present].all()
            return self._numbers(".") if whole else self._labels()
        if self.role == "label":
            plain = self.from_file and not self.words.any() and not self.match(r"0\d+|\d{19,}").any()
            return self._numbers(usual_mark) if plain else self._labels()
        if self.words.any() and (self.role == "number" or self._mostly_numerals()):
            remedy = (
                "Correct the cell, empty it if the value is missing, or remove a row that is not a subject."
            )
            if self.match(_DATE)[self.words].all():
                remedy = DATE_REMEDY
            elif not self.numeral.any():
                remedy = f'For a 0/1 indicator, write `{self.name} == "..."` with one of its values.'
            elif self.role == "any":
                remedy += f" If it is a factor, write `C({self.name})`."
            self._refuse(self.words, "should hold numbers but has", remedy)
        if self.role == "any" and (self.words.any() or (self.numeral.any() and not self.from_file)):
            self._refuse_unlikely_factor()
            return self._labels()
        return self._labels() if self.words.any() else self._numbers(usual_mark)

    def _mostly_numerals(self) -> bool:
        rows = self.numeral[self.codes].sum() >= self.words[self.codes].sum()
        return bool(rows or self.numeral.sum() > self.words.sum())

    def _refuse_unlikely_factor(self) -> None:
        count = len(pc.unique(self.cells.filter(self.present)))
        limit = MAX_IMPLICIT_LEVELS if self.words.any() else MAX_NUMERAL_LEVELS
        if count > min(limit, max(5, len(self.codes) / 2)):
            raise InputError(
                f"`{self.name}` is text with {count:,} different values in {len(self.codes):,} rows, such as "
                f"{quoted(self.cells.filter(self.present)[:3].to_pylist())}. Remove an identifier, "
                f"convert text that stands for numbers, or write `C({self.name})` for a factor."
            )

    def _labels(self) -> pd.Categorical:
        names = np.array([clean_name(cell) for cell in self.cells.to_pylist()], object)
        if self.from_file and (self.role not in ("label", "key") or not self.words.any()):
            names[self.match(_MISSING)] = ""
        levels = pd.unique(names[names != ""])
        categories = pd.Index(levels if self.declared else sorted(levels), dtype="str")
        return pd.Categorical.from_codes(categories.get_indexer(names)[self.codes], categories)

    def _numbers(self, usual_mark: str | None) -> np.ndarray:
        marks = self.decimal_marks
        if not marks:
            rarer = min((self.numeral & ~fits for fits in self.fits.values()), key=np.sum)
            self._refuse(rarer, "mixes decimal points and decimal commas, with", "Use one of them.")
        mark = min(marks) if len(marks) == 1 else usual_mark
        if len(marks) > 1 and (marked := self.numeral & self.match(".*[.,].*")).any() and mark is None:
            self._refuse(
                marked,
                "could have decimals or thousands separators, with",
                "Save it without thousands separators or with a fourth decimal, or pass a DataFrame.",
            )
        text = self.cells.filter(self.present)
        if not self.match(r"-?\d*" if mark == "," else r"[-\d.eE]*")[self.present].all():
            text = pc.replace_substring_regex(text, rf"^\+|{_SPACERS}|[{'.' if mark == ',' else ','}]", "")
            text = pc.replace_substring(pc.replace_substring(text, ",", "."), "\u2212", "-")
        whole = pc.all(pc.match_substring_regex(text, r"^-?\d{1,18}$")).as_py()
        return self._spread(text.cast(pa.int64() if whole else pa.float64()).to_numpy())

    def _spread(self, values: np.ndarray) -> np.ndarray:
        """From a value per present cell to a value per row, with NaN where there is none."""
        complete = self.present[self.codes].all()
        by_cell = np.zeros(len(self.cells), values.dtype) if complete else np.full(len(self.cells), np.nan)
        by_cell[self.present] = values
        return by_cell[self.codes]


def usual_decimal_mark(columns: list[TextColumn], separator: str | None) -> str | None:
    """The decimal mark that the table's unambiguous columns agree on, if there is one."""
    numeric = [column for column in columns if not column.words.any()]
    shown = {min(column.decimal_marks) for column in numeric if len(column.decimal_marks) == 1}
    if shown:
        return min(shown) if len(shown) == 1 else None
    if separator == ";" or any(column.match(".*,.*").any() for column in numeric):
        return None
    # Tabs say nothing of the locale, and 1.234 beside 987 looks like a thousands separator.
    mixed = (column.match(r"\d+").any() and column.match(r".*\d\..*").any() for column in numeric)
    return None if separator == "\t" and any(mixed) else "."
