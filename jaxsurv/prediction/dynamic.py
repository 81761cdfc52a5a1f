"""The dynamic model's predictions, from tables of subjects or places."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from jaxsurv.data.predictors import Predictors, read_coordinates
from jaxsurv.data.table import Table
from jaxsurv.draws import Draws
from jaxsurv.dynamic.definition import Definition
from jaxsurv.numerics.pieces import pieces
from jaxsurv.prediction.kriging import Drawn
from jaxsurv.prediction.request import Request
from jaxsurv.prediction.standardize import Blocks
from jaxsurv.prediction.subjects import SHIFTS_AT_ONCE, Subjects, Thinned

_RATIOS_AT_ONCE = 1 << 22


class DynamicPredictor:
    def __init__(self, definition: Definition, draws: Draws) -> None:
        self.definition, self.draws = definition, draws
        self._thinned: Thinned | None = None

    def thinned(self, most: int) -> Thinned:
        """The last is kept, since a field's set-up costs more than a small prediction."""
        if (thinned := self._thinned) is None or thinned.most != most:
            thinned = self._thinned = Thinned(self.definition, self.draws, most)
        return thinned

    def subjects(self, table: Table, request: Request, without: Collection[str] = ()) -> Subjects:
        rows = self._encode(table)
        return Subjects(
            self.thinned(request.draws), rows, request, self._drawn(rows.coordinates, request), without
        )

    def curves(self, table: Table, request: Request) -> Blocks:
        return self.subjects(table, request).curves()

    def ratios(self, new: Table, reference: Table, request: Request) -> Blocks:
        pair, places = [self._encode(new), self._encode(reference)], None
        if pair[0].coordinates is not None and pair[1].coordinates is not None:
            places = np.vstack([pair[0].coordinates, pair[1].coordinates])
            request = replace(request, joint=bool((pair[0].coordinates != pair[1].coordinates).any()))
        drawn = self._drawn(places, request)
        above, below = (Subjects(self.thinned(request.draws), rows, request, drawn, ()) for rows in pair)
        for some in pieces(np.arange(len(new)), _RATIOS_AT_ONCE // (len(request.at) * request.draws)):
            yield some, above.whole(some) / below.whole(some)

    def shifts(self, table: Table, terms: Collection[str], request: Request) -> np.ndarray:
        """(row, draw): the sum of some terms, from a table of their columns alone."""
        thinned = self.thinned(request.draws)
        total = np.zeros((len(table), len(thinned.kept)), np.float32)
        for name in terms:
            for rows, values in self.term(table, name, request.draws):
                total[rows] += values
        return total

    def term(self, table: Table, name: str, draws: int, joint: bool = False) -> Blocks:
        """One term's draws, by (row, draw). An unseen group has none, so it is refused."""
        thinned = self.thinned(draws)
        if name in thinned.fields:
            keys = read_coordinates(thinned.fields[name].term, table)
            at = thinned.fields[name].drawn(keys, joint)
        else:
            keys, at = thinned.groups[name].codes(table), thinned.groups[name].at
        for rows in pieces(np.arange(len(keys)), SHIFTS_AT_ONCE // len(thinned.kept)):
            yield rows, at(keys[rows])

    def _encode(self, table: Table) -> Predictors:
        """With no entry for a group term whose column is absent."""
        rows = self.definition.study.coding.encode(table)
        given = [term.name for term in self.definition.formula.groups if term.column in table.frame]
        return replace(rows, groups={name: rows.groups[name] for name in given})

    def _drawn(self, places: np.ndarray | None, request: Request) -> dict[str, Drawn]:
        if places is None:
            return {}
        return {
            name: field.drawn(places, request.joint)
            for name, field in self.thinned(request.draws).fields.items()
        }
