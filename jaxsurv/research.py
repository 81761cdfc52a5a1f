"""The dynamic model's densities, for samplers and models of your own. Importing this loads JAX.

`Model.log_density` and its neighbours are the usual way in; docs/research.md has examples.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array

from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.explicit import numpyro_model
from jaxsurv.dynamic.explicit.joint import Joint, require_float64
from jaxsurv.dynamic.explicit.state import State
from jaxsurv.dynamic.explicit.unconstrained import Unconstrained
from jaxsurv.errors import InputError
from jaxsurv.inference.trace import PARAMETERS
from jaxsurv.spec.kernels import register_kernel

__all__ = ["Densities", "Joint", "State", "register_kernel"]


class Densities:
    """One model with Z and W explicit. It holds NumPy arrays only, so it can be made inside `jit`."""

    def __init__(self, definition: Definition) -> None:
        self.definition, self.unconstrained = definition, Unconstrained.of(definition)
        self.joint = self.unconstrained.joint

    def _checked(self, point: Any) -> Array:
        require_float64()
        if np.shape(point) != (size := sum(self.unconstrained.sizes),):
            raise InputError(
                f"A point of this model is a vector of {size} numbers, like `initial_point`, and this has "
                f"the shape {np.shape(point)}. For many points, use `jax.vmap`."
            )
        return jnp.asarray(point, float)

    def log_density(self, point: Any) -> Array:
        return self.unconstrained.log_density(self._checked(point))

    def state(self, point: Any) -> State:
        return self.unconstrained.state(self._checked(point))

    def parameters(self, state: State) -> dict[str, Array]:
        flat, named, start = self.joint.report(state)[PARAMETERS], {}, 0
        for name, shape in self.definition.shapes.items():
            size = shape[0] if shape else 1
            named[name], start = flat[start : start + size].reshape(shape), start + size
        return named | {term.label: term.values(state) for term in self.joint.terms}

    def numpyro_model(self, offset: Any) -> State:
        require_float64()
        if np.shape(offset) not in ((), rows := self.definition.study.time.shape):
            raise InputError(
                f"`offset` must be one number, or one for each of the {rows[0]:,} rows that the model "
                f"uses, and it has the shape {np.shape(offset)}."
            )
        state = numpyro_model.sample_state(self.definition, self.joint)
        numpyro_model.record(self.definition, self.joint, self.parameters(state))
        numpyro.factor("likelihood", self.joint.log_likelihood(state, offset))
        return state
