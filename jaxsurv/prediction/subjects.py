"""Subjects' curves under the dynamic model, a chunk of fixed shape at a time.

What is particular to a subject, and can never be learnt, is averaged over within each draw: the individual
frailty, an unseen group's, and a place or region that is not given. What is merely uncertain, such as the
field at a new address, differs between draws and so widens the interval.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

import jax
import numpy as np

from jaxsurv.data.predictors import Predictors
from jaxsurv.draws import Draws
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.kept import Kept
from jaxsurv.numerics.marginal_survival import Marginal
from jaxsurv.numerics.pieces import pieces
from jaxsurv.prediction.curves import curves
from jaxsurv.prediction.kriging import Drawn
from jaxsurv.prediction.request import Request
from jaxsurv.prediction.segments import first_entry, segments_of
from jaxsurv.prediction.standardize import Blocks
from jaxsurv.prediction.terms import FieldEffect, GroupEffect

_VALUES_AT_ONCE = 1 << 21  # draws times rows times segments or times
_MOST_ROWS = 64
SHIFTS_AT_ONCE = 1 << 21


class Thinned:
    """The draws that a prediction uses, with the random terms at them."""

    def __init__(self, definition: Definition, draws: Draws, most: int) -> None:
        self.definition, self.seed = definition, draws.sampling.seed
        self.most, self.kept = most, Kept.of(draws).thinned(most)
        self.fields = {
            term.name: FieldEffect(term, definition, draws.latents[term.name], self.kept, draws.sampling.seed)
            for term in definition.formula.fields
        }
        self.groups = {
            term.name: GroupEffect(term, definition, self.kept) for term in definition.formula.groups
        }

    @cached_property
    def late_entry(self) -> bool:
        study = self.definition.study
        if study.start is None or study.subject is None:
            return study.start is not None and bool(study.start.any())
        return len(np.unique(study.subject[study.start == 0])) <= study.subject.max()


class Subjects:
    """Rows read for one request. The terms in `without`, whose columns they lack, are left out."""

    def __init__(
        self,
        thinned: Thinned,
        rows: Predictors,
        request: Request,
        fields: Mapping[str, Drawn],
        without: Collection[str],
    ) -> None:
        self.definition = definition = thinned.definition
        self.rows, self.request, self.fields = rows, request, fields
        kept = thinned.kept
        terms: dict[str, FieldEffect | GroupEffect] = {**thinned.fields, **thinned.groups}
        self.groups = {name: thinned.groups[name] for name in rows.groups}
        absent = [term for name, term in terms.items() if name not in {*fields, *self.groups, *without}]
        self.level, self.variance = (
            np.zeros(len(kept)),
            kept.parameters.get("frailty.sd", np.zeros(len(kept))) ** 2,
        )
        for term in absent:
            if isinstance(term, GroupEffect) and not term.term.areal:
                self.variance += term.sd**2
            else:
                self.level += term.among_subjects[0]
                self.variance += term.among_subjects[1]
        self.unseen = {name: unseen for name in self.groups if (unseen := rows.groups[name].codes < 0).any()}
        self.averaged = request.marginal and bool(self.variance.any() or self.unseen)
        entry = request.given if thinned.late_entry else 0.0
        entry = request.given if not self.averaged else entry if request.entry is None else request.entry
        segments = segments_of(definition, kept, thinned.seed, request, entry)
        self.start = max(request.given, first_entry(definition))
        widest = max(len(segments.widths), len(segments.after), len(request.at))
        self.size = 2 ** int(np.log2(np.clip(_VALUES_AT_ONCE // (len(kept) * widest), 1, _MOST_ROWS)))
        self.segments = jax.device_put(segments)
        self.constants = np.reshape(
            [kept.parameters[name] for name in definition.constant_names], (-1, len(kept))
        )

    def curves(self, moved: np.ndarray | float = 0.0, among: np.ndarray | None = None) -> Blocks:
        """`moved` is added to every log hazard, draw by draw."""
        scaling, varying = self.definition.scaling, self.definition.varying
        step = self.size * max(1, SHIFTS_AT_ONCE // (self.size * len(self.level)))
        for alike, frailty in self._by_variance(np.arange(len(self.rows.x)) if among is None else among):
            for block in pieces(alike, step):
                centred = self.rows.x[block] - scaling.mean
                shift = self._shift(block, centred[:, ~varying], moved)
                x = (centred / scaling.sd)[:, varying].astype(np.float32)
                stratum = (self.rows.stratum.codes[block] if self.rows.stratum else 0 * block).astype(
                    np.int32
                )
                waiting = None
                for start in range(0, len(block), self.size):
                    part = np.arange(start, start + self.size).clip(max=len(block) - 1)
                    found = curves(
                        self.request.quantity, self.segments, x[part].T, stratum[part], shift[part].T, frailty
                    )
                    # The device works on this chunk while the host summarises the last.
                    if waiting:
                        yield self._in_units(*waiting)
                    waiting = block[start : start + self.size], found
                if waiting:
                    yield self._in_units(*waiting)

    def whole(self, rows: np.ndarray) -> np.ndarray:
        """(row, time, draw), for `rows` in rising order."""
        order, parts = zip(*self.curves(among=rows), strict=True)
        return np.concatenate(parts)[np.argsort(np.concatenate(order))]

    def _by_variance(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Marginal | None]]:
        """The rows whose unseen groups are of the same terms, with the variance that they average over."""
        if not self.averaged:
            yield rows, None
            return
        pattern = sum(
            (unseen[rows] << k for k, unseen in enumerate(self.unseen.values())), np.zeros_like(rows)
        )
        for each in np.unique(pattern):
            added = sum(self.groups[name].sd ** 2 for k, name in enumerate(self.unseen) if each >> k & 1)
            yield rows[pattern == each], jax.device_put(Marginal.of((self.variance + added)[:, None]))

    def _shift(
        self, block: np.ndarray, constant_columns: np.ndarray, moved: np.ndarray | float
    ) -> np.ndarray:
        """(row, draw): the part of the log hazard that does not change with time."""
        rows = self.rows
        shift = constant_columns @ self.constants + (self.level + moved)
        if rows.offset is not None:
            shift += rows.offset[block, None]
        for name, drawn in self.fields.items():
            assert rows.coordinates is not None
            values, by = drawn(rows.coordinates[block]), self.definition.by_means.get(name)
            shift += values if by is None else values * (rows.by[name][block, None] - by)
        for name, group in self.groups.items():
            shift += group.at(rows.groups[name].codes[block])
        return shift.astype(np.float32)

    def _in_units(self, rows: np.ndarray, found: jax.Array) -> tuple[np.ndarray, np.ndarray]:
        values = np.moveaxis(np.asarray(found), 2, 0)[: len(rows)]
        request, unit = self.request, float(self.definition.cuts[-1])
        if request.quantity == "quantile":
            return rows, values.astype(float) * unit + self.start
        if request.quantity == "rmst":
            certain = request.at.clip(max=self.start) - request.given
            return rows, values * unit + certain.astype(np.float32)[:, None]
        return rows, values / unit if request.quantity == "hazard" else values
