"""Columns that remember where their rows came from, so that a message can point at them."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jaxsurv.errors import InputError, listing


@dataclass(frozen=True, eq=False)
class Table:
    """`frame` is indexed by what the user sees: a file's line numbers, or a frame's own labels."""

    frame: pd.DataFrame
    row_word: str = "row"

    def __len__(self) -> int:
        return len(self.frame)

    def values(self, name: str) -> np.ndarray | pd.Categorical:
        column = self.frame[name]
        return column.array if isinstance(column.dtype, pd.CategoricalDtype) else column.to_numpy()

    def where(self, mask: np.ndarray) -> str:
        """The rows of a mask in words, such as "lines 3 and 7"."""
        positions = np.flatnonzero(mask)
        labels = listing(self.frame.index[positions[:5]].tolist(), total=len(positions))
        return f"{self.row_word}{'s' * (len(positions) > 1)} {labels}"

    def refuse(self, mask: np.ndarray, problem: str, remedy: str) -> None:
        if mask.any():
            raise InputError(f"{problem} in {self.where(mask)}. {remedy}")

    def rows(self, mask: np.ndarray) -> "Table":
        return self if mask.all() else replace(self, frame=self.frame[mask])

    def complete(self, drop: bool, remedy: str, open_ended: Collection[str] = ()) -> "Table":
        """The table with no missing or infinite value. Missing ones are dropped or refused.

        The `open_ended` columns may hold both, though a row cannot lack them all.
        """
        absent = {name: self.frame[name].isna().to_numpy() for name in self.frame}
        absent |= dict.fromkeys(open_ended, np.logical_and.reduce([absent[name] for name in open_ended]))
        gaps = {name: mask for name, mask in absent.items() if mask.any()}
        if gaps and not drop:
            counts = [f"`{name}` has {mask.sum():,} ({self.where(mask)})" for name, mask in gaps.items()]
            raise InputError(f"Values are missing: {'; '.join(counts[:20])}. {remedy}")
        table = self.rows(~np.logical_or.reduce(list(gaps.values()))) if gaps else self
        for name in table.frame.select_dtypes("float").columns.difference(list(open_ended), sort=False):
            table.refuse(np.isinf(table.values(name)), f"`{name}` is infinite", "Correct or remove them.")
        return table
