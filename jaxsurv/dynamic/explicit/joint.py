"""The joint density of all the blocks, each one's prior, and each one's full conditional."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsurv.blocks.correlation import CorrelationPrior, below_diagonal, correlation_log_density
from jaxsurv.blocks.hyperparameters import variance_log_density
from jaxsurv.blocks.walk import FirstValues, correlated_walk_log_density, first_log_density, walk_log_density
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.explicit.observed import Copies, Observed
from jaxsurv.dynamic.explicit.state import State
from jaxsurv.dynamic.explicit.terms import FRAILTY, Term, random_terms
from jaxsurv.dynamic.random_terms import watched_units
from jaxsurv.errors import InputError, check_choice
from jaxsurv.inference.trace import PARAMETERS, WATCHED
from jaxsurv.spec.priors import Hyperprior, Prior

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
    "terms": ("terms", _LIKELIHOOD),
    "term_variance": ("term_variance", "terms"),
    "term_decay": ("term_decay", "terms"),
    "term_mixing": ("term_mixing", "terms"),
}


def require_float64() -> None:
    if jnp.result_type(float) != jnp.float64:
        raise InputError(
            "The model's densities need float64, which JAX leaves off. Call "
            '`jax.config.update("jax_enable_x64", True)` first, or work inside `with jax.enable_x64(True):`.'
        )


class Joint(eqx.Module):
    """A pytree, so the data are arguments of whatever is compiled. Densities are normalised."""

    observed: Observed
    terms: tuple[Term, ...]
    ticks: Any  # d_2 ... d_J
    first: FirstValues  # of each path, then the constant effects
    correlation: CorrelationPrior | None
    hyperpriors: tuple[Hyperprior, ...] = eqx.field(static=True)  # in the order of `Priors.hypers`
    walk_of_path: tuple[int, ...] = eqx.field(static=True)  # the strata's baselines share a variance
    wishart: Prior | None = eqx.field(static=True)

    @classmethod
    def of(cls, definition: Definition) -> "Joint":
        priors, varying, paths = definition.priors, definition.varying, len(definition.path_names)
        copies, hypers = Copies.of(definition.study, definition.formula.frailty), list(priors.hypers)
        to_design = np.eye(len(varying))[:, np.argsort(~varying, kind="stable")]
        evolution = priors.evolution if paths > 1 else None
        return cls(
            observed=Observed.of(definition, copies),
            terms=random_terms(definition, copies),
            ticks=definition.ticks,
            first=FirstValues.of(definition.first_priors, definition.stated_first_values(to_design)),
            correlation=CorrelationPrior.of(evolution, paths) if evolution else None,
            hyperpriors=tuple(priors.hypers.values()),
            walk_of_path=tuple(map(hypers.index, definition.walk_names)) if definition.intervals > 1 else (),
            wishart=evolution if priors.wishart else None,
        )

    @property
    def walk_priors(self) -> tuple[Hyperprior, ...]:
        return self.hyperpriors[: len(set(self.walk_of_path))]

    def by_path(self, by_walk: Array) -> Array:
        return jnp.asarray(by_walk)[np.array(self.walk_of_path)]

    @property
    def blocks(self) -> list[str]:
        """The fields of `State` that this model has."""
        has = State(True, self.observed.x_constant.shape[1], self.walk_of_path, self.correlation)
        return [block for block, present in has._asdict().items() if present or self._owners(block)]

    def _owners(self, block: str) -> list[Term]:
        return [term for term in self.terms if block in term.blocks[:-1]]

    def log_likelihood(self, state: State, offset: Any = 0.0) -> Array:
        """By subject, times its weight. `offset` is added to each row's log hazard."""
        require_float64()
        observed = self.observed
        shift = jnp.dot(observed.x_constant, state.constant) + observed.offset
        shift += jnp.asarray(offset)[observed.copies.row] if jnp.size(offset) > 1 else offset
        shift += sum(term.factor * term.values(state)[term.unit] for term in self.terms)
        return observed.log_likelihood(state.paths, shift)

    def log_prior(self, block: str, state: State) -> Array:
        """log p(block | the blocks above it). That of "paths" includes the constant effects'."""
        check_choice("block", block, self.blocks)
        return self._sum({"paths": ("first", "steps"), "constant": ("first",)}.get(block, (block,)), state)

    def log_density(self, state: State) -> Array:
        """log p(data, state)."""
        return self._sum(tuple(dict.fromkeys(name for names in _FACTORS.values() for name in names)), state)

    def full_conditional(self, block: str, state: State, index: Any = None) -> Callable[[Array], Array]:
        """The log-density of `block` given the rest of `state`, up to a constant.

        With `index`, it is that of one row or term: beta_k is `full_conditional("paths", state, k)`.
        """
        check_choice("block", block, self.blocks)
        keys = [term.blocks.key for term in self._owners(block) if term.blocks.key]
        if keys and index is not None:
            check_choice("index", index, keys)
        elif isinstance(index, int | str) and index not in range(sum(jnp.shape(state.part(block))[:1])):
            raise InputError(f"`{block}` has the shape {jnp.shape(state.part(block))}, so no row {index}.")
        only = index if keys else None
        return lambda value: self._sum(_FACTORS[block], state.replaced(block, value, index), only)

    def _sum(self, factors: tuple[str, ...], state: State, only: str | None = None) -> Array:
        """`only` names the one term whose priors count."""
        require_float64()
        present = {"first", _LIKELIHOOD, *self.blocks, *(["steps"] if self.walk_priors else [])}
        return sum((self._factor(name, state, only) for name in factors if name in present), jnp.zeros(()))

    def _factor(self, name: str, state: State, only: str | None) -> Array:
        if owners := self._owners(name):
            priors = (term.log_prior(name, state) for term in owners if only in (None, term.name))
            return sum(priors, jnp.zeros(()))
        match name:
            case "first":
                return first_log_density(jnp.concatenate([state.paths[:, 0], state.constant]), self.first)
            case "steps" if self.correlation:
                root, variance = (
                    jnp.linalg.cholesky(state.walk_correlation),
                    self.by_path(state.walk_variance),
                )
                return correlated_walk_log_density(state.paths, variance, root, self.ticks)
            case "steps":
                return walk_log_density(state.paths, self.by_path(state.walk_variance), self.ticks)
            case "walk_variance":
                pairs = zip(state.walk_variance, self.walk_priors, strict=True)
                return jnp.sum(jnp.stack([variance_log_density(*pair) for pair in pairs]))
            case "walk_correlation":
                root, variance = (
                    jnp.linalg.cholesky(state.walk_correlation),
                    self.by_path(state.walk_variance),
                )
                return correlation_log_density(root, jnp.log(variance) / 2, self.correlation)
        return jnp.sum(self.log_likelihood(state))

    def report(self, state: State) -> dict[str, Array]:
        """What a fit keeps of a draw, with the parameters in the order of `Definition.shapes`."""
        hypers = {prior.name: jnp.sqrt(state.walk_variance[k]) for k, prior in enumerate(self.walk_priors)}
        for term in self.terms:
            hypers |= term.hyperparameters(state)
        parameters = [state.constant, *(hypers[prior.name] for prior in self.hyperpriors)]
        parameters += [below_diagonal(state.walk_correlation)] if self.correlation else []
        latents = {term.name: term.values(state) for term in self.terms}
        return {
            PARAMETERS: jnp.hstack([*parameters, state.paths.ravel()]),
            WATCHED: jnp.hstack(
                [jnp.zeros(0), *(each[watched_units(len(each))] for each in latents.values())]
            ),
        } | {name: values for name, values in latents.items() if name != FRAILTY}
