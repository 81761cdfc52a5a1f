"""Integrating out a random value that few subjects share: that of a small group, or of a field at one site.

Leaving such a subject out moves that value far, so its importance ratios have a heavy tail. Given all else,
the value u has a normal prior, and the subject's likelihood given the other members' data is

    int N(u) prod_members L(u) du / int N(u) prod_others L(u) du.

Its reciprocal is the importance ratio for all that is left, so leave-one-out has the same target as before.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
from scipy.spatial import KDTree

from jaxsurv.data.roster import Roster, in_blocks
from jaxsurv.draws import LatentDraws
from jaxsurv.dynamic.hazards import Coefficients, Hazards, compiled, subject_hazards
from jaxsurv.dynamic.kept import Kept
from jaxsurv.dynamic.subjects import FEWEST_ROWS, Subjects
from jaxsurv.numerics.vecchia import Neighbourhoods
from jaxsurv.spec.kernels import Kernel

MOST_SHARING = FEWEST_ROWS  # rows, and events
_LEAST_SPREAD = 0.2  # a value with a smaller sd cannot move far
_NEIGHBOURS = 32
_RANGES = 24
_REACH = 5.5  # prior sds
_MOST_NODES = 400


@dataclass(frozen=True, eq=False)
class _Term:
    """A term in which each row has one unit: a shared frailty, or with a kernel, a field at its sites."""

    name: str
    roster: Roster
    matrix: sparse.csr_array
    places: np.ndarray
    kernel: Kernel | None = None

    @cached_property
    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's unit, or -1 if that cannot be integrated out, and its multiple of that value."""
        roster, entries = self.roster, self.matrix.tocoo()
        unit, loading = np.full(len(roster.subject), -1), np.zeros(len(roster.subject))
        unit[entries.row], loading[entries.row] = entries.col, entries.data
        last = roster.last_row[roster.subject]
        moves = roster.total((unit != unit[last]) | (loading != loading[last])) > 0
        load = np.maximum(1, roster.weight[roster.subject] * roster.study.event)
        crowded = np.bincount(unit + 1, np.where(moves[roster.subject], np.inf, load)) > MOST_SHARING
        return np.where(crowded[unit + 1], -1, unit)[roster.last_row], loading[roster.last_row]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.places)

    def prior(self, kept: Kept, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of the units' values given the other units', by (draw, unit)."""
        sd = kept.parameters[f"{self.name}.sd"][:, None] * np.ones(len(units))
        if self.kernel is None:
            return np.zeros_like(sd), sd
        others = self._tree.query(self.places[units], range(2, min(_NEIGHBOURS + 1, len(self.places)) + 1))[1]
        near = Neighbourhoods.of(self.places[units], others, self.places)
        log_range = np.log(kept.parameters[f"{self.name}.range"]).clip(-300, 300)
        nodes = np.unique(np.quantile(log_range, np.linspace(0, 1, _RANGES)))
        blend = np.column_stack([np.interp(log_range, nodes, one) for one in np.eye(len(nodes))])
        weights, variances = map(
            np.array, zip(*(near.regress(self.kernel, at) for at in np.exp(nodes)), strict=True)
        )
        mean = np.sum(np.tensordot(blend, weights, 1) * kept.latents[self.name][:, others], axis=2)
        return mean, sd * np.sqrt(blend @ variances)

    def spread(self, at_mean: Kept, subjects: np.ndarray) -> np.ndarray:
        """How much of each subject's log hazard would be integrated out."""
        unit, loading = (a[subjects] for a in self.units)
        parts = np.array_split(unit, 1 + len(unit) // 4096)
        return (
            (unit >= 0)
            * np.abs(loading)
            * np.concatenate([self.prior(at_mean, part)[1][0] for part in parts])
        )


def integrate_own_values(
    source: Subjects,
    latents: dict[str, LatentDraws],
    kept: Kept,
    coefficients: Coefficients,
    subjects: np.ndarray,
    size: int,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Those of `subjects` that have such a value, with their log likelihood by (subject, draw).

    Of a subject's several values, that of the widest prior is taken. `size` is the rows in a block.
    """
    formula, roster = source.definition.formula, source.roster
    kernels: dict[str, Kernel | None] = {term.name: None for term in formula.groups if term.kind == "frailty"}
    kernels |= {term.name: term.kernel for term in formula.fields if "knots" not in latents[term.name].method}
    terms = [
        _Term(name, roster, source.terms[name].matrix, latents[name].places, kernels[name])
        for name in kernels
    ]
    at_mean = kept.mean()
    choice = np.argmax(
        [np.full(len(subjects), _LEAST_SPREAD), *(term.spread(at_mean, subjects) for term in terms)], axis=0
    )
    for number, term in enumerate(terms, 1):
        (unit, loading), wanted = term.units, np.zeros(len(roster), bool)
        wanted[subjects[choice == number]] = True
        members = np.flatnonzero(np.isin(unit, unit[wanted]))
        members = members[np.argsort(unit[members], kind="stable")]
        units, sizes = np.unique(unit[members], return_counts=True)
        firsts = np.r_[0, np.cumsum(sizes)]
        for block in in_blocks(np.diff(np.r_[0, np.cumsum(roster.counts[members])][firsts]), size):
            some, real = (
                members[firsts[block.start] : firsts[block.stop]],
                np.arange(size) < sizes[block].sum(),
            )
            place = np.resize(np.repeat(np.arange(len(sizes[block])), sizes[block]), size)
            mean, sd = term.prior(kept, units[block])
            now = (kept.latents[term.name][:, units[block]] - mean) / sd.clip(1e-300)
            values = _given_others(
                subject_hazards(coefficients, source.rows(some, size)),
                place,
                *(np.resize(a[some], size) * real for a in (loading, roster.weight)),
                *(a[:, place] for a in (now, sd)),
            )
            yield some[wanted[some]], values[: len(some)][wanted[some]]


@compiled
def _given_others(
    hazards: Hazards, unit: Array, loading: Array, weight: Array, now: Array, sd: Array
) -> Array:
    """(member, draw): the ratio of integrals, by the trapezoid rule in the standard score of each one's unit.

    That score is `now` in `hazards`. It and `sd` are (draw, member). Padding has no loading and no weight.
    """

    hazards, loading, weight, now, sd = jax.tree.map(
        lambda a: a.astype(jnp.float32) if a.dtype == float else a, (hazards, loading, weight, now, sd)
    )

    def by_unit(values: Array) -> Array:
        return jax.ops.segment_sum(values.T, unit, len(unit))[unit].T

    def log_integrands(score: Array) -> Array:
        """With all the members, and without each."""
        moved = hazards.shifted(loading * sd * (score - now))
        own = moved.log_at_events + moved.log_outcome()
        together = by_unit(weight * own) - score**2 / 2
        return jnp.stack([together, together - own])

    def add(node: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        (top, total), new = sums, log_integrands(step * node - _REACH).clip(-1e30)
        fall = jnp.exp(-jnp.abs(new - top))
        return jnp.maximum(new, top), jnp.where(new > top, total * fall + 1, total + fall)

    # A step of 1.2 posterior sds, and at most 0.85 in a log hazard, leaves an error near 1e-4.
    events = hazards.events + (0 if hazards.ending is None else hazards.ending.closes)
    information = by_unit(weight * events * loading**2) + 2 * loading**2
    width = jnp.max(1 + information * (sd.mean(0) + 2 * sd.std(0)) ** 2) ** -0.5
    nodes = jnp.ceil(2 * _REACH / (1.2 * width)).clip(max=_MOST_NODES).astype(int)
    step, zeros = (2 * _REACH / nodes).astype(now.dtype), jnp.zeros((2, *now.shape), now.dtype)
    top, total = jax.lax.fori_loop(0, nodes + 1, add, (zeros - jnp.inf, zeros))
    return (top[0] - top[1] + jnp.log(total[0] / total[1])).T.astype(float)
