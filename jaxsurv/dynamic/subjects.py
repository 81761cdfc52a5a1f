"""Each subject's hazard under posterior draws, in blocks of one shape, and its frailty Z given them."""

from collections.abc import Iterator

import jax
import numpy as np
from scipy import sparse

from jaxsurv.data.grid import interval_of
from jaxsurv.data.roster import Roster, in_blocks
from jaxsurv.draws import Draws
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.hazards import Coefficients, Hazards, Rows, subject_hazards
from jaxsurv.dynamic.kept import Kept
from jaxsurv.numerics.outcome import Ending

VALUES_AT_ONCE = 1 << 19  # draws times subjects
FEWEST_ROWS = 64  # in a block


class Subjects:
    def __init__(self, definition: Definition, draws: Draws) -> None:
        self.definition, self.roster = definition, Roster(definition.study)
        self.terms = {}
        if draws.latents:
            from jaxsurv.dynamic.projection import terms_at_rows  # slow to import

            self.terms = terms_at_rows(definition, draws.latents)
        self._widths = {name: np.diff(term.matrix.indptr).max(initial=1) for name, term in self.terms.items()}
        # For each field with knots: its omitted variance by draw, that by row, and the latter's mean.
        self._omitting = [
            (term.omitted, term.leftover, term.leftover.mean())
            for term in self.terms.values()
            if term.leftover is not None and term.leftover.any()
        ]

    @property
    def integrates(self) -> bool:
        """Whether each subject has a part of its log hazard that the draws do not hold."""
        return self.definition.formula.frailty or bool(self._omitting)

    def coefficients(self, kept: Kept) -> Coefficients:
        """On the device."""
        definition, named = self.definition, kept.parameters
        paths = np.stack([named[name].T for name in definition.path_names], axis=2)
        baselines, paths = np.split(paths, [len(definition.baseline_names)], axis=2)
        omitted = [by_draw(named) * mean for by_draw, _, mean in self._omitting]
        coefficients = Coefficients(
            definition.cuts,
            baselines,
            paths,
            np.reshape([named[name] for name in definition.constant_names], (-1, len(kept))).T,
            tuple(kept.latents[name].T for name in self.terms),
            named.get("frailty.sd", np.zeros(len(kept)))[:, None] ** 2 if self.integrates else None,
            np.reshape(omitted, (-1, len(kept))).T,
        )
        with jax.enable_x64(True):
            return jax.device_put(coefficients)

    def rows(self, subjects: np.ndarray, size: int) -> Rows:
        """Theirs, padded to `size`."""
        definition, study, roster = self.definition, self.definition.study, self.roster
        rows, owner = roster.rows_of(subjects)
        real, rows = np.arange(size) < len(rows), np.resize(rows, size)
        start, left, time, event = (
            a[rows] * real for a in (roster.start, roster.left, study.time, study.event)
        )
        ending, windowed = None, left < time
        if study.background is not None:
            background = event * study.background[rows] * np.where(windowed, time - left, 1)
            ending = Ending(event, None if study.left is None else windowed, background)
        elif study.left is not None:
            ending = Ending(windowed, windowed)
        centred, interval = (study.x[rows] - definition.scaling.mean).T, interval_of(time, definition.cuts)
        omitted = [by_row[rows] / mean for _, by_row, mean in self._omitting]
        return Rows(
            None if study.subject is None else np.where(real, np.resize(owner, size), size),
            start,
            left,
            time,
            interval,
            interval.max() + 1,
            (event if ending is None else event & ~ending.closes).astype(float),
            ending,
            np.zeros(size, int) if study.stratum is None else study.stratum.codes[rows],
            np.zeros(size) if study.offset is None else study.offset[rows],
            centred[definition.varying],
            centred[~definition.varying],
            tuple(_padded(term.matrix[rows], self._widths[name]) for name, term in self.terms.items()),
            np.reshape(omitted, (-1, size)),
        )

    def block_size(self, draws: int) -> int:
        """The rows in a block that has all of `draws`. On a CPU it stays in the cache."""
        values = VALUES_AT_ONCE // 4 if jax.default_backend() == "cpu" else VALUES_AT_ONCE * 16
        # Several blocks, so that little is padding and those of early exits are cheap.
        fitting = min(values // draws // 2, len(self.roster.subject) // 16)
        wanted = max(fitting, FEWEST_ROWS, self.roster.counts.max())
        return 1 << int(wanted - 1).bit_length()

    def blocks(self, subjects: np.ndarray, draws: int) -> Iterator[tuple[np.ndarray, Rows]]:
        """Places in `subjects`, with their rows. Early exits go together, and skip the later intervals."""
        order = np.argsort(self.definition.study.time[self.roster.last_row[subjects]], kind="stable")
        size = self.block_size(draws)
        for block in in_blocks(self.roster.counts[subjects[order]], size):
            yield order[block], self.rows(subjects[order[block]], size)

    def hazards(self, kept: Kept, subjects: np.ndarray) -> Iterator[Hazards]:
        """Of all `subjects`, a few draws at a time."""
        needed = int(self.roster.counts[subjects].sum())
        grain = 1 << max(needed.bit_length() - 3, 0)  # so that like requests share a compilation
        rows = self.rows(subjects, -(-needed // grain) * grain)
        step = min(max(1, VALUES_AT_ONCE // needed), len(kept))
        for start in range(0, len(kept), step):
            padded = kept[np.arange(start, start + step).clip(max=len(kept) - 1)]
            yield _trimmed(subject_hazards(self.coefficients(padded), rows), len(kept) - start, len(subjects))

    def frailty(self, kept: Kept, subjects: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """(draw, subject): Z from its exact conditional given each draw."""
        return np.concatenate([hazards.draw_frailty(random) for hazards in self.hazards(kept, subjects)])


def _trimmed(hazards: Hazards, draws: int, subjects: int) -> Hazards:
    if hazards.frailty_variance is not None and hazards.omitted_variance is None:
        hazards = hazards._replace(omitted_variance=np.zeros_like(hazards.frailty_variance))
    return jax.tree.map(lambda a: a[:draws, :subjects] if a.ndim == 2 else a[:subjects], hazards)


def _padded(matrix: sparse.csr_array, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and values in each row, filled out with zeros."""
    present = np.arange(width) < np.diff(matrix.indptr)[:, None]
    units, weights = np.zeros(present.shape, np.int32), np.zeros(present.shape)
    units[present], weights[present] = matrix.indices, matrix.data
    return units, weights
