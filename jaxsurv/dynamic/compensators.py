"""The events that a fit expects of its own rows, for residuals and predictive curves.

Z is integrated out given each subject's past, so a row's cumulative hazard up to t is
log I_d(H at the row's start) - log I_d(H at t), with d the subject's events so far.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsurv.dynamic.hazards import (
    Coefficients,
    Hazards,
    Rows,
    compiled,
    overlap,
    rate_in,
    row_hazards,
    steady_part,
    variances,
)


def _earlier(values: Array, owner: Array | None) -> Array:
    """The sum over the same subject's earlier rows, which are on the last axis."""
    if owner is None:
        return jnp.zeros_like(values)

    def step(total: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        before = jnp.where(row[1], total, 0)
        return before + row[0], before

    return jax.lax.scan(step, jnp.zeros_like(values.T[0]), (values.T, jnp.diff(owner, prepend=-1) == 0))[1].T


def _marginal(of: Coefficients, rows: Rows, cumulative: Array) -> Callable[[Array], Array]:
    """From a row's cumulative hazard at Z = 0 to its marginal one."""
    if of.frailty_variance is None:
        return lambda added: added
    events, before = _earlier(rows.exact, rows.owner), _earlier(cumulative, rows.owner)
    left_out = variances(of, rows.omitted)

    def log_integral(added: Any) -> Array:
        return Hazards(events, 0, jnp.log(before + added), **left_out).log_outcome()

    at_start = 0 if rows.owner is None else log_integral(0)
    return lambda added: (at_start - log_integral(added)).clip(0)


@compiled
def row_residuals(of: Coefficients, rows: Rows) -> Array:
    """Posterior means of the marginal cumulative hazard up to `left`, the event and `time`, and of the
    chance that the model's own hazard, not the background, caused the event."""
    at_exit, cumulative, in_window = row_hazards(of, rows)
    marginal = _marginal(of, rows, cumulative)
    lower = upper = expected = marginal(cumulative)
    background = 0 if rows.ending is None or rows.ending.background is None else rows.ending.background
    own = jnp.ones_like(lower)
    if rows.ending is not None and rows.ending.background is not None:
        own = jnp.exp(at_exit)
        if of.frailty_variance is not None:  # a subject has no earlier event, so this is I_1 / I_0
            total = jnp.log(_earlier(cumulative, rows.owner) + cumulative)
            alive = Hazards(jnp.zeros_like(rows.exact), 0, total, **variances(of, rows.omitted))
            own *= jnp.exp(alive._replace(events=alive.events + 1).log_outcome() - alive.log_outcome())
    if in_window is not None:
        upper = jnp.maximum(marginal(cumulative + in_window), lower)
        # On the scale of the cumulative hazard, the event is a unit exponential that is cut off at `either`.
        either = (upper - lower + background).clip(1e-6)
        expected = lower + (upper - lower) * (1 / either - 1 / jnp.expm1(either))
        own = jnp.where(rows.left < rows.time, upper - lower, own)
    share = jnp.where(background > 0, own / (own + background), 1)
    return jnp.stack([lower, expected, upper, share]).mean(1)


@compiled
def expected_events(
    of: Coefficients, rows: Rows, grid: Array, intervals: Array, members: Array, chances: Array
) -> Array:
    """(2, bin, draw, group): the events expected between the times of `grid`, and the time at risk.

    A bin lies within the interval that `intervals` names. `members` are weights by (row, group). `chances`
    are uniform by (draw, row), and place each event within its window.
    """
    scale, (_, cumulative, in_window) = jnp.exp(steady_part(of, rows)), row_hazards(of, rows)
    marginal, at_event = _marginal(of, rows, cumulative), None
    if in_window is not None:
        lower, upper = marginal(cumulative), marginal(cumulative + in_window)
        drawn = lower - jnp.log1p(chances * jnp.expm1(lower - upper))
        at_event = jnp.where(rows.left < rows.time, drawn, jnp.inf)

    def add(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        total, before, found = state
        exposure = overlap(rows.start, rows.time, grid[k], grid[k + 1])
        total += exposure * scale * rate_in(intervals[k], of, rows)
        after = marginal(total)
        gain = jnp.where(exposure > 0, after - before, 0)
        share = (
            jnp.ones_like(gain) if at_event is None else ((at_event - before) / gain.clip(1e-300)).clip(0, 1)
        )
        return total, after, found.at[:, k].set(jnp.stack([share * gain, share * exposure]) @ members)

    zeros, found = jnp.zeros_like(scale), jnp.zeros((2, len(intervals), len(scale), members.shape[1]))
    return jax.lax.fori_loop(0, jnp.sum(grid[:-1] < rows.time.max()), add, (zeros, zeros, found))[2]
