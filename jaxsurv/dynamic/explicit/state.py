"""The values of the explicit model's blocks."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class State(NamedTuple):
    """A value for each block, in the data's units. A block that the model lacks is None."""

    paths: Any  # beta (path, interval): each baseline at the covariates' means, then each `tv()` column
    constant: Any  # (column,): the constant effects
    walk_variance: Any = None  # U's diagonal, with one entry for all the strata's baselines
    walk_correlation: Any = None  # (path, path): a full U's correlation matrix
    frailty: Any = None  # Z (subject,)
    frailty_variance: Any = None  # sigma_Z^2
    field: Any = None  # W (site,)
    field_variance: Any = None  # sigma_W^2
    decay: Any = None  # phi
    # The shared frailties, areal frailties and `by=` fields, in dicts by name.
    terms: Any = None
    term_variance: Any = None
    term_decay: Any = None
    term_mixing: Any = None

    def part(self, block: str, index: Any = None) -> Any:
        return getattr(self, block) if index is None else getattr(self, block)[index]

    def replaced(self, block: str, value: Array, index: Any = None) -> "State":
        """With a new value for `block`, or only for its row or term `index`."""
        whole: Any = value
        if isinstance(index, str):
            whole = (getattr(self, block) or {}) | {index: value}
        elif index is not None:
            whole = jnp.asarray(getattr(self, block)).at[index].set(value)
        return self._replace(**{block: whole})
