"""The device's work on a block of a fit's rows under a block of its draws. Results are (draw, row)."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsurv.numerics.frailty_draws import draw_frailty, draw_frailty_in_window
from jaxsurv.numerics.outcome import Ending, log_outcome

_LEAST_LOG = -100.0
_LEAST_VARIANCE = 1e-30


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` in float64, giving NumPy arrays."""
    jitted = jax.jit(function)

    @wraps(function)
    def run(*arguments: Any) -> Any:
        with jax.enable_x64(True):
            return jax.device_get(jitted(*arguments))

    return run


class Coefficients(NamedTuple):
    cuts: Any
    baselines: Any  # (interval, draw, stratum)
    paths: Any  # (interval, draw, varying column)
    constant: Any  # (draw, constant column)
    latents: tuple[Any, ...]  # (unit, draw) for each random term
    frailty_variance: Any  # (draw, 1); None if nothing at all is integrated out
    omitted: Any  # (draw, field): the rows' mean of the variance that knots leave out


class Rows(NamedTuple):
    """Subject by subject, in order of time. Padding has no time at risk and belongs to no subject."""

    owner: Any  # None if each row is a subject
    start: Any
    left: Any
    time: Any
    interval: Any  # of `time`
    reach: Any  # one past the last interval that any row needs
    exact: Any  # whether an event ends the row, other than those of `ending`
    ending: Ending | None
    stratum: Any
    offset: Any
    varying: Any  # (column, row)
    constant: Any  # (column, row)
    loadings: tuple[tuple[Any, Any], ...]  # for each random term, units and weights by (row, k)
    omitted: Any  # (field, row): the variance that knots leave out, over its mean


class Hazards(NamedTuple):
    """Arrays broadcast to (draw, subject), and leave out Z and whatever part of a field the knots omit."""

    events: Any  # the exact ones
    log_at_events: Any  # the sum of their log hazards
    log_cumulative: Any
    frailty_variance: Any  # None if nothing is left out
    omitted_variance: Any = None
    mean_variance: Any = None  # (draw, 1): of the two together
    ending: Ending | None = None
    log_gap: Any = None  # as `log_outcome` takes it

    @property
    def variance(self) -> Any:
        """Of all that is left out."""
        return self.frailty_variance + (0 if self.omitted_variance is None else self.omitted_variance)

    def shifted(self, by: Any) -> "Hazards":
        """With `by` added to each subject's log hazard."""
        return self._replace(
            log_at_events=self.log_at_events + self.events * by,
            log_cumulative=self.log_cumulative + by,
            log_gap=None if self.log_gap is None else self.log_gap + by,
        )

    def log_outcome(self) -> Array:
        """The log likelihood, less `log_at_events`."""

        def of_draw(log_cumulative: Array, variances: Any, log_gap: Any) -> Array:
            return log_outcome(self.events, log_cumulative, variances, self.ending, log_gap)

        variances = None
        if self.frailty_variance is not None:
            mean = self.mean_variance[:, 0].clip(_LEAST_VARIANCE)
            variances = mean if self.omitted_variance is None else self.variance.clip(_LEAST_VARIANCE), mean
        return jax.vmap(of_draw)(self.log_cumulative.clip(_LEAST_LOG), variances, self.log_gap)

    def draw_total(self, random: np.random.Generator) -> np.ndarray:
        """All that is left out, from its conditional posterior."""
        shape, ending = self.log_cumulative.shape, self.ending
        if ending is None:
            return draw_frailty(self.events, self.log_cumulative, self.variance, random)
        caused = np.broadcast_to(ending.closes, shape)
        if ending.background is not None:
            caused = caused & (random.random(shape) > _background_chance(self))
        within = caused & (False if ending.windowed is None else ending.windowed)
        events, variance = self.events + (caused & ~within), np.broadcast_to(self.variance, shape)
        drawn, log_hazard = np.empty(shape), self.log_cumulative
        drawn[~within] = draw_frailty(events[~within], log_hazard[~within], variance[~within], random)
        drawn[within] = draw_frailty_in_window(
            events[within], log_hazard[within], self.log_gap[within], variance[within], random
        )
        return drawn

    def draw_frailty(self, random: np.random.Generator) -> np.ndarray:
        """Z alone. The data see only its sum with the omitted field, which the prior then splits."""
        total, share = self.draw_total(random), self.frailty_variance / self.variance.clip(1e-300)
        return share * total + np.sqrt(share * self.omitted_variance) * random.normal(size=total.shape)


def steady_part(of: Coefficients, rows: Rows) -> Array:
    """All of the log hazard that does not change with time."""
    total = of.constant @ rows.constant + rows.offset
    for values, (units, weights) in zip(of.latents, rows.loadings, strict=True):
        total += sum(values[units[:, k]] * weights[:, k, None] for k in range(units.shape[1])).T  # type: ignore[union-attr]
    return total


def rate_in(interval: Any, of: Coefficients, rows: Rows) -> Array:
    """The hazard without its steady part."""
    baseline = of.baselines[interval]
    baseline = baseline if baseline.shape[1] == 1 else baseline[:, rows.stratum]
    return jnp.exp(baseline + of.paths[interval] @ rows.varying)


def overlap(start: Array, stop: Array, low: Array, high: Array) -> Array:
    return (jnp.minimum(stop, high) - jnp.maximum(start, low)).clip(0)


def row_hazards(of: Coefficients, rows: Rows) -> tuple[Array, Array, Array | None]:
    """The log hazard at exit, the cumulative hazard up to `left`, and that in the window."""
    steady = steady_part(of, rows)
    windowed = rows.ending is not None and rows.ending.windowed is not None
    spans = [(rows.start, rows.left), (rows.left, rows.time)][: 1 + windowed]

    def add(j: Array, totals: list[Array]) -> list[Array]:
        rate, ends = rate_in(j, of, rows), (of.cuts[j], of.cuts[j + 1])
        return [total + overlap(*span, *ends) * rate for total, span in zip(totals, spans, strict=True)]

    totals = jax.lax.fori_loop(0, rows.reach, add, [jnp.zeros_like(steady) for _ in spans])
    at_exit = of.baselines[rows.interval, :, rows.stratum]
    for k in range(len(rows.varying)):
        at_exit += of.paths[rows.interval, :, k] * rows.varying[k, :, None]
    scale = jnp.exp(steady)
    return at_exit.T + steady, totals[0] * scale, totals[1] * scale if windowed else None


def variances(of: Coefficients, omitted: Array) -> dict[str, Any]:
    """The fields of `Hazards` that say what is left out."""
    if of.frailty_variance is None:
        return {"frailty_variance": None}
    return {
        "frailty_variance": of.frailty_variance,
        "omitted_variance": of.omitted @ omitted if len(omitted) else None,
        "mean_variance": of.frailty_variance + of.omitted.sum(1, keepdims=True),
    }


@compiled
def subject_hazards(of: Coefficients, rows: Rows) -> Hazards:
    def total(values: Array) -> Array:
        if rows.owner is None:
            return values
        return jax.ops.segment_sum(values.T.astype(float), rows.owner, len(rows.owner)).T.astype(values.dtype)

    at_exit, cumulative, in_window = row_hazards(of, rows)
    ending = log_gap = None
    if rows.ending is not None:
        gap = jnp.exp(at_exit)
        gap = gap if in_window is None else jnp.where(rows.ending.windowed, in_window, gap)
        ending = jax.tree.map(total, rows.ending)
        log_gap = jnp.log(total(jnp.where(rows.ending.closes, gap, 0))).clip(_LEAST_LOG)
    return Hazards(
        total(rows.exact),
        total(rows.exact * at_exit),
        jnp.log(total(cumulative)),
        **variances(of, total(rows.omitted)),
        ending=ending,
        log_gap=log_gap,
    )


@compiled
def log_likelihood(hazards: Hazards) -> Array:
    """(subject, draw), less the background's survival, which no parameter moves."""
    return (hazards.log_at_events + hazards.log_outcome()).T


@compiled
def _background_chance(hazards: Hazards) -> Array:
    """The chance that the background hazard caused the closing event."""
    assert hazards.ending is not None
    closes, windowed, background = hazards.ending
    chance = background if windowed is None else jnp.where(windowed, -jnp.expm1(-background), background)
    return closes * chance * jnp.exp(hazards._replace(ending=None).log_outcome() - hazards.log_outcome())
