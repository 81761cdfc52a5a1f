"""Sums over data that come in equal blocks.

A block's value and gradient are computed together and then dropped, so working memory does not grow with
the data, and on a CPU the work stays in cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array


class Blocks(eqx.Module):
    """Data whose arrays all have the leading axes (shard, block). Each shard can live on its own device."""


def fold_blocks(function: Callable[[Any], tuple[Any, Any]], blocks: Blocks) -> tuple[Any, Any]:
    """`function` gives a pair for each block. The first parts are summed, and the second stacked."""
    function = jax.jit(function)  # so that finding the shapes costs no second trace

    def of_shard(shard: Blocks) -> tuple[Any, Any]:
        def add(total: Any, block: Blocks) -> tuple[Any, Any]:
            summand, kept = function(block)
            return jax.tree.map(jnp.add, total, summand), kept

        shapes = jax.eval_shape(function, _first(shard))[0]
        return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), shard)

    if _counts(blocks)[0] == 1:
        total, kept = of_shard(_first(blocks))
        return total, jax.tree.map(lambda array: array[None], kept)
    totals, kept = jax.vmap(of_shard)(blocks)
    return jax.tree.map(lambda array: array.sum(0), totals), kept


def sum_over_blocks(function: Callable[[Any, Any], Array], parameters: Any, blocks: Blocks) -> Array:
    """The sum of `function(parameters, block)`, differentiable in the parameters."""
    if _counts(blocks) == (1, 1):
        return function(parameters, _first(_first(blocks)))
    return _sum(function, parameters, blocks)


def _counts(blocks: Blocks) -> tuple[int, ...]:
    return jax.tree.leaves(blocks)[0].shape[:2]


def _first(blocks: Blocks) -> Blocks:
    return jax.tree.map(lambda array: array[0], blocks)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _sum(function: Callable[[Any, Any], Array], parameters: Any, blocks: Blocks) -> Array:
    return fold_blocks(lambda block: (function(parameters, block), None), blocks)[0]


_sum.defvjp(
    lambda function, parameters, blocks: fold_blocks(
        lambda block: (jax.value_and_grad(function)(parameters, block), None), blocks
    )[0],
    lambda _, gradient, scale: (jax.tree.map(lambda part: scale.astype(part.dtype) * part, gradient), None),
)
