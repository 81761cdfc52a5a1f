"""The likelihood's first two derivatives in each row's log hazard and in each path."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsurv.likelihood.rows import TINY, Effects, Rows
from jaxsurv.numerics.blockwise import fold_blocks
from jaxsurv.numerics.frailty_integral import frailty_integral


class RowCurvature(NamedTuple):
    """Of `total_log_likelihood`. A subject's information is dealt out among its rows by their hazards."""

    slope: Array  # (shard, block, row)
    information: Array  # (shard, block, row): minus the second derivative
    path_slope: Array  # (path, interval)
    path_information: Array  # (path, interval, interval)


def row_curvature(effects: Effects, blocks: Rows) -> RowCurvature:
    def of_block(block: Rows) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        x, own = block.path_columns(len(effects.paths)), slice(None) if block.lead is None else block.lead
        rates = jnp.exp(effects.paths.T @ x + block.shift(effects))
        hazards = jnp.stack([stay.at_risk(len(rates)) * rates for stay in block.stays])
        totals = block.by_subject(hazards.sum(1)) + TINY
        slopes, bends = (block.weight * part for part in _derivatives(block, jnp.log(totals), effects))
        shares = hazards / totals[:, None, own]  # (stay, interval, row)
        each = jnp.sum(slopes[:, None, own] * shares, axis=0)
        mixing = bends - jnp.eye(len(slopes), dtype=x.dtype)[:, :, None] * slopes

        def coupling(column: Array) -> Array:
            moved = block.by_subject(column * shares)
            return jnp.einsum("sir,sjr->ij", jnp.sum(mixing[:, :, None] * moved, axis=1), moved)

        paths = (x**2 @ each.T)[:, :, None] * jnp.eye(len(rates), dtype=x.dtype) + jax.lax.map(coupling, x)
        information = -bends.sum((0, 1))
        if block.lead is not None:
            information = (information / totals.sum(0))[own] * hazards.sum((0, 1))
        return ((x @ each.T).astype(jnp.float64), -paths.astype(jnp.float64)), (each.sum(0), information)

    with jax.default_matmul_precision("highest"):
        totals, by_row = fold_blocks(of_block, blocks)
    return RowCurvature(*by_row, *totals)


def _derivatives(block: Rows, logs: Array, effects: Effects) -> tuple[Array, Array]:
    """(stay, row) and (stay, stay, row): of each subject's term, in the logs of its cumulative hazards."""
    variances = block.variances(effects)
    if variances is not None and block.ending is None:
        integral = frailty_integral(block.events, logs[0], *variances)
        slope = integral.d_log_hazard
        # A Gaussian average obeys the heat equation, which gives the second derivative for free.
        bend = jnp.clip(2 * integral.d_variance - (block.events + slope) ** 2, slope, 0)
        return slope[None], bend[None, None]
    # Differences of slopes compile in a fraction of the time that their derivatives do.
    step, stays = 0.05, len(logs)
    moves = step * jnp.concatenate([jnp.zeros((1, stays)), jnp.eye(stays), -jnp.eye(stays)]).astype(
        logs.dtype
    )
    slopes = jax.vmap(jax.grad(lambda at: block.log_outcome(list(at), variances).sum()))(
        logs + moves[..., None]
    )
    return slopes[0], (slopes[1 : 1 + stays] - slopes[1 + stays :]) / (2 * step)
