"""The joint density of all the blocks, each one's prior, and each one's full conditional."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.distance import cdist

from jaxsurv.blocks.correlation import CorrelationPrior, below_diagonal, correlation_log_density
from jaxsurv.blocks.field import field_log_density
from jaxsurv.blocks.frailty import frailty_log_density
from jaxsurv.blocks.hyperparameters import decay_log_density, variance_log_density
from jaxsurv.blocks.walk import FirstValues, correlated_walk_log_density, first_log_density, walk_log_density
from jaxsurv.data.grid import interval_of
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.random_terms import watched_units
from jaxsurv.errors import InputError, check_choice
from jaxsurv.inference.trace import PARAMETERS, WATCHED
from jaxsurv.likelihood import log_likelihood
from jaxsurv.numerics.range_table import JITTER
from jaxsurv.spec.kernels import Kernel
from jaxsurv.spec.priors import Hyperprior, Prior


class State(NamedTuple):
    """A value for each block, in the data's units. A block that the model lacks is None."""

    paths: Any  # beta (path, interval): the baseline at the covariates' means, then each `tv()` column
    constant: Any  # (column,): the constant effects
    walk_variance: Any = None  # (path,): U's diagonal
    walk_correlation: Any = None  # (path, path): a full U's correlation matrix
    frailty: Any = None  # Z (subject,)
    frailty_variance: Any = None  # sigma_Z^2
    field: Any = None  # W (site,)
    field_variance: Any = None  # sigma_W^2
    decay: Any = None  # phi

    def replaced(self, block: str, value: Array, index: Any = None) -> "State":
        """With a new value for `block`, or only for its row `index`."""
        whole = value if index is None else jnp.asarray(getattr(self, block)).at[index].set(value)
        return self._replace(**{block: whole})


_LIKELIHOOD = "likelihood"
# For each block, the factors of the joint density that hold it. The first values share one prior.
_FACTORS = {
    "paths": ("first", "steps", _LIKELIHOOD),
    "constant": ("first", _LIKELIHOOD),
    "walk_variance": ("walk_variance", "walk_correlation", "steps"),
    "walk_correlation": ("walk_correlation", "steps"),
    "frailty": ("frailty", _LIKELIHOOD),
    "frailty_variance": ("frailty_variance", "frailty"),
    "field": ("field", _LIKELIHOOD),
    "field_variance": ("field_variance", "field"),
    "decay": ("decay", "field"),
}


def require_float64() -> None:
    if jnp.result_type(float) != jnp.float64:
        raise InputError(
            "The model's densities need float64, which JAX leaves off. Call "
            '`jax.config.update("jax_enable_x64", True)` first, or work inside `with jax.enable_x64(True):`.'
        )


class Joint(eqx.Module):
    """A pytree, so the data are arguments of whatever is compiled. Densities are normalised."""

    x: Any  # (subject, path): ones, then the centred `tv()` columns
    x_constant: Any  # (subject, column), centred
    exposure: Any  # (subject, interval)
    interval: Any  # (subject,): of the exit
    event: Any  # (subject,)
    ticks: Any  # d_2 ... d_J
    site: Any  # (subject,), or None
    distance: Any  # (site, site), or None
    first: FirstValues
    correlation: CorrelationPrior | None
    kernel: Kernel | None = eqx.field(static=True)
    walk_priors: tuple[Hyperprior, ...] = eqx.field(static=True)
    wishart: Prior | None = eqx.field(static=True)
    frailty_prior: Hyperprior | None = eqx.field(static=True)
    field_prior: Hyperprior | None = eqx.field(static=True)
    range_prior: Hyperprior | None = eqx.field(static=True)

    @classmethod
    def of(cls, definition: Definition) -> "Joint":
        study, cuts, priors = definition.study, definition.cuts, definition.priors
        varying, field = definition.varying, definition.formula.field
        centred, evolution = study.x - definition.scaling.mean, priors.evolution
        to_design = np.eye(len(varying))[:, np.argsort(~varying, kind="stable")]
        places = definition.sites.coordinates if field else None
        return cls(
            x=np.column_stack([np.ones(len(centred)), centred[:, varying]]),
            x_constant=centred[:, ~varying],
            exposure=np.clip(study.time[:, None] - cuts[:-1], 0, np.diff(cuts)),
            interval=interval_of(study.time, cuts),
            event=study.event.astype(float),
            ticks=definition.ticks,
            site=definition.sites.of_row if field else None,
            distance=cdist(places, places) if field else None,
            first=FirstValues.of(list(priors.first.values()), definition.stated_first_values(to_design)),
            correlation=CorrelationPrior.of(evolution, priors.walks)
            if evolution and priors.walks > 1
            else None,
            kernel=field.kernel if field else None,
            walk_priors=tuple(priors.hypers.values())[: priors.walks],
            wishart=evolution if priors.wishart and priors.walks > 1 else None,
            frailty_prior=priors.hypers.get("frailty.sd"),
            field_prior=priors.hypers.get("gp.sd"),
            range_prior=priors.hypers.get("gp.range"),
        )

    @property
    def blocks(self) -> list[str]:
        """The fields of `State` that this model has."""
        has = State(
            True,
            self.x_constant.shape[1],
            self.walk_priors,
            self.correlation,
            *[self.frailty_prior] * 2,
            *[self.kernel] * 3,
        )
        return [block for block, present in has._asdict().items() if present]

    @property
    def hyperpriors(self) -> list[Hyperprior]:
        """In the order of `Priors.hypers`."""
        return [*self.walk_priors, *filter(None, [self.frailty_prior, self.field_prior, self.range_prior])]

    def log_likelihood(self, state: State, offset: Any = 0.0) -> Array:
        """By subject. `offset` is added to each one's log hazard."""
        require_float64()
        shift = jnp.dot(self.x_constant, state.constant) + offset
        shift += state.frailty if self.frailty_prior else 0
        shift += jnp.asarray(state.field)[self.site] if self.kernel else 0
        return log_likelihood(state.paths, shift, self.x, self.exposure, self.interval, self.event)

    def log_prior(self, block: str, state: State) -> Array:
        """log p(block | the blocks above it). That of "paths" includes the constant effects'."""
        check_choice("block", block, self.blocks)
        return self._sum({"paths": ("first", "steps"), "constant": ("first",)}.get(block, (block,)), state)

    def log_density(self, state: State) -> Array:
        """log p(data, state)."""
        return self._sum(tuple(dict.fromkeys(name for names in _FACTORS.values() for name in names)), state)

    def full_conditional(self, block: str, state: State, index: Any = None) -> Callable[[Array], Array]:
        """The log-density of `block` given the rest of `state`, up to a constant.

        With `index`, it is that of one row: the paper's beta_k is `full_conditional("paths", state, k)`.
        """
        check_choice("block", block, self.blocks)
        if isinstance(index, int) and not 0 <= index < sum(jnp.shape(getattr(state, block))[:1]):
            raise InputError(
                f"`{block}` has the shape {jnp.shape(getattr(state, block))}, so no row {index}."
            )
        return lambda value: self._sum(_FACTORS[block], state.replaced(block, value, index))

    def _sum(self, factors: tuple[str, ...], state: State) -> Array:
        require_float64()
        present = {"first", _LIKELIHOOD, *self.blocks, *(["steps"] if self.walk_priors else [])}
        return sum((self._factor(name, state) for name in factors if name in present), jnp.zeros(()))

    def _factor(self, name: str, state: State) -> Array:
        match name:
            case "first":
                return first_log_density(jnp.concatenate([state.paths[:, 0], state.constant]), self.first)
            case "steps" if self.correlation:
                root = jnp.linalg.cholesky(state.walk_correlation)
                return correlated_walk_log_density(state.paths, state.walk_variance, root, self.ticks)
            case "steps":
                return walk_log_density(state.paths, state.walk_variance, self.ticks)
            case "walk_variance":
                pairs = zip(state.walk_variance, self.walk_priors, strict=True)
                return jnp.sum(jnp.stack([variance_log_density(*pair) for pair in pairs]))
            case "walk_correlation":
                root = jnp.linalg.cholesky(state.walk_correlation)
                return correlation_log_density(root, jnp.log(state.walk_variance) / 2, self.correlation)
            case "frailty":
                return frailty_log_density(state.frailty, state.frailty_variance)
            case "frailty_variance":
                return variance_log_density(state.frailty_variance, self.frailty_prior)
            case "field":
                # At unit variance, so that compiled code factorises once for each value of phi.
                sd, one = jnp.sqrt(state.field_variance), jnp.ones(())
                standard = field_log_density(state.field / sd, one, state.decay, self.distance, self.kernel)
                return standard - len(state.field) * jnp.log(sd)
            case "field_variance":
                return variance_log_density(state.field_variance, self.field_prior)
            case "decay":
                return decay_log_density(state.decay, self.range_prior)
        return jnp.sum(self.log_likelihood(state))

    def field_root(self, decay: Array) -> Array:
        """The Cholesky factor of Omega."""
        assert self.kernel is not None
        correlation = self.kernel(decay * jnp.asarray(self.distance)) + JITTER * jnp.eye(len(self.distance))
        # Written as in `field_log_density`, so that the compiler factorises once for both.
        return jax.lax.linalg.cholesky(correlation)

    def report(self, state: State) -> dict[str, Array]:
        """What a fit keeps of a draw, with the parameters in the order of `Definition.shapes`."""
        variances = (state.walk_variance, state.frailty_variance, state.field_variance)
        parameters = [state.constant, *(jnp.sqrt(each) for each in variances if each is not None)]
        parameters += [1 / state.decay] if self.kernel else []
        parameters += [below_diagonal(state.walk_correlation)] if self.correlation else []
        latents = [each for each in (state.frailty, state.field) if each is not None]
        return {
            PARAMETERS: jnp.hstack([*parameters, state.paths.ravel()]),
            WATCHED: jnp.hstack([jnp.zeros(0), *(each[watched_units(len(each))] for each in latents)]),
        } | ({"gp": state.field} if self.kernel else {})
