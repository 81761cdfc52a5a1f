"""The explicit model's random terms: Z, the fields, and the shared and areal frailties."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.distance import cdist

from jaxsurv.blocks.field import field_log_density
from jaxsurv.blocks.frailty import frailty_log_density
from jaxsurv.blocks.hyperparameters import decay_log_density, mixing_log_density, variance_log_density
from jaxsurv.data.graph import Graph
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.explicit.observed import Copies
from jaxsurv.dynamic.explicit.state import State
from jaxsurv.numerics.icar import Icar
from jaxsurv.numerics.range_table import JITTER
from jaxsurv.spec.kernels import Kernel
from jaxsurv.spec.priors import Hyperprior
from jaxsurv.spec.terms import GroupTerm

FRAILTY = "frailty"


class Independent(eqx.Module):
    """A structure is a term's distribution at unit variance, given its `shape` parameter if it has one."""

    units: int = eqx.field(static=True)

    @property
    def rank(self) -> int:
        return self.units

    def colour(self, noise: Array, shape: None) -> Array:
        """The values, from `rank` standard normal numbers."""
        return noise

    def log_density(self, values: Array, shape: None) -> Array:
        return frailty_log_density(values, jnp.ones(()))


class Spatial(eqx.Module):
    distance: Any  # (site, site)
    kernel: Kernel = eqx.field(static=True)

    @property
    def units(self) -> int:
        return len(self.distance)

    rank = units

    def colour(self, noise: Array, decay: Array) -> Array:
        correlation = self.kernel(decay * jnp.asarray(self.distance)) + JITTER * jnp.eye(self.units)
        # Written as in `field_log_density`, so that the compiler factorises once for both.
        return jax.lax.linalg.cholesky(correlation) @ noise

    def log_density(self, values: Array, decay: Array) -> Array:
        return field_log_density(values, jnp.ones(()), decay, self.distance, self.kernel)


class Areal(eqx.Module):
    """Independent along the graph's eigenvectors. An ICAR has none for a component's mean."""

    basis: Any  # (region, direction), orthonormal
    structured: Any  # (direction,): the ICAR's variance

    @classmethod
    def of(cls, graph: Graph | None, term: GroupTerm) -> "Areal":
        assert graph is not None
        icar = Icar.of(len(graph.labels), graph.edges, term.scale)
        precisions, basis = np.linalg.eigh(icar.precision.toarray())
        means = len(basis) - icar.rank
        structured = np.r_[np.zeros(means), 1 / precisions[means:]]
        return cls(basis, structured) if term.kind == "bym2" else cls(basis[:, means:], structured[means:])

    @property
    def units(self) -> int:
        return self.basis.shape[0]

    @property
    def rank(self) -> int:
        return self.basis.shape[1]

    def _sds(self, mixing: Array | None) -> Array:
        return jnp.sqrt(self.structured if mixing is None else 1 - mixing + mixing * self.structured)

    def colour(self, noise: Array, mixing: Array | None) -> Array:
        return self.basis @ (self._sds(mixing) * noise)

    def log_density(self, values: Array, mixing: Array | None) -> Array:
        sds = self._sds(mixing)
        return frailty_log_density(jnp.dot(values, self.basis) / sds, jnp.ones(())) - jnp.sum(jnp.log(sds))


class Blocks(NamedTuple):
    """Where a `State` holds a term."""

    values: str
    variance: str
    shape: str | None = None
    key: str | None = None  # within those blocks, if they are dicts


class Term(eqx.Module):
    structure: Independent | Spatial | Areal
    unit: Any  # (row,)
    factor: Any  # (row,) or a scalar: what multiplies the values
    name: str = eqx.field(static=True)
    blocks: Blocks = eqx.field(static=True)
    sd_prior: Hyperprior = eqx.field(static=True)
    shape_prior: Hyperprior | None = eqx.field(static=True)  # of the range or the mixing

    @property
    def label(self) -> str:
        """The values' name, which no parameter can have."""
        return f"{self.name}()"

    @property
    def has_range(self) -> bool:
        return isinstance(self.structure, Spatial)

    def values(self, state: State) -> Array:
        return jnp.asarray(state.part(self.blocks.values, self.blocks.key))

    def variance(self, state: State) -> Array:
        return state.part(self.blocks.variance, self.blocks.key)

    def shape(self, state: State) -> Any:
        return self.blocks.shape and state.part(self.blocks.shape, self.blocks.key)

    def log_prior(self, block: str, state: State) -> Array:
        """That of one of its `blocks`."""
        if block == self.blocks.variance:
            return variance_log_density(self.variance(state), self.sd_prior)
        if block == self.blocks.shape:
            of_shape = decay_log_density if self.has_range else mixing_log_density
            return of_shape(self.shape(state), self.shape_prior)
        # At unit variance, so that compiled code factorises once for each value of phi.
        sd = jnp.sqrt(self.variance(state))
        standard = self.structure.log_density(self.values(state) / sd, self.shape(state))
        return standard - self.structure.rank * jnp.log(sd)

    def squares(self, state: State) -> Array:
        """W' Omega^-1 W, and its like."""
        values, shape = self.values(state), self.shape(state)
        at_zero, here = (self.structure.log_density(each, shape) for each in (0 * values, values))
        return 2 * (at_zero - here)

    def placed(self, state: State, log_hypers: dict[str, Array], noise: Array) -> State:
        """`state` with this term's blocks, from its hyperparameters' logs and standard normal `noise`."""
        blocks, sd, shape = self.blocks, jnp.exp(log_hypers[self.sd_prior.name]), None
        if blocks.shape and self.shape_prior:
            shape = jnp.exp(log_hypers[self.shape_prior.name] * (-1 if self.has_range else 1))
            state = state.replaced(blocks.shape, shape, blocks.key)
        state = state.replaced(blocks.values, sd * self.structure.colour(noise, shape), blocks.key)  # type: ignore[arg-type]
        return state.replaced(blocks.variance, sd**2, blocks.key)

    def hyperparameters(self, state: State) -> dict[str, Array]:
        """As a fit reports them."""
        named = {self.sd_prior.name: jnp.sqrt(self.variance(state))}
        if self.shape_prior:
            named[self.shape_prior.name] = 1 / self.shape(state) if self.has_range else self.shape(state)
        return named


def random_terms(definition: Definition, copies: Copies) -> tuple[Term, ...]:
    formula, study, hypers = definition.formula, definition.study, definition.priors.hypers

    def term(name: str, structure: Any, unit: np.ndarray, blocks: Blocks, factor: Any = 1.0) -> Term:
        shape_prior = hypers.get(f"{name}.range") or hypers.get(f"{name}.mixing")
        return Term(structure, unit, np.asarray(factor), name, blocks, hypers[f"{name}.sd"], shape_prior)

    terms = []
    if formula.frailty:
        subjects = Independent(int(copies.copy.max()) + 1)
        terms.append(term(FRAILTY, subjects, copies.copy, Blocks("frailty", "frailty_variance")))
    for field in formula.fields:
        sites = definition.sites
        structure, site = (
            Spatial(cdist(sites.coordinates, sites.coordinates), field.kernel),
            sites.of_row[copies.row],
        )
        if field.by is None:
            terms.append(term(field.name, structure, site, Blocks("field", "field_variance", "decay")))
        else:
            blocks = Blocks("terms", "term_variance", "term_decay", field.name)
            centred = study.by[field.name][copies.row] - definition.by_means[field.name]
            terms.append(term(field.name, structure, site, blocks, centred))
    for group in formula.groups:
        labels = study.groups[group.name]
        blocks = Blocks("terms", "term_variance", "term_mixing" if group.kind == "bym2" else None, group.name)
        among = Independent(len(labels.levels)) if group.kind == "frailty" else Areal.of(study.graph, group)
        terms.append(term(group.name, among, labels.codes[copies.row], blocks))
    return tuple(terms)
