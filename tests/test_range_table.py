"""The table of roots against the exact correlations, at ranges that it was not built on."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.polynomial.chebyshev import chebvander
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

from jaxsurv.numerics.polynomials import chebyshev_basis
from jaxsurv.numerics.range_table import tabulate_root
from jaxsurv.numerics.span import Span
from jaxsurv.spec.kernels import Kernel

pytestmark = pytest.mark.usefixtures("x64")

SPAN = Span(np.log(0.02), 0.0)


def towns(count):
    """Clusters and scattered sites, with five pairs 5e-5 apart."""
    random = np.random.default_rng(count)
    places = random.random((8, 2))[random.integers(8, size=count)] + random.normal(0, 0.04, (count, 2))
    places[::3] = random.random(places[::3].shape)
    places[-5:] = places[:5] + np.array([3e-5, 4e-5])
    return places


def tabulate(kernel, places, xp=np):
    information = np.random.default_rng(0).exponential(size=len(places))
    explained = information[None] / np.sqrt(information.sum())
    distance = cdist(places, places)
    return tabulate_root(kernel, distance, SPAN, 0.2, sparse.diags_array(information), explained, xp).table


def worst_error(table, kernel, places):
    errors, identity = [], np.eye(len(places))
    for place in np.cos(np.linspace(0, np.pi, 38)):
        root = table.forward(chebvander(place, len(table.weights) - 1), identity).astype(float)
        scaled = cdist(places, places) / (0.02 * 50 ** ((place + 1) / 2))
        errors.append(np.abs(root.T @ root - oracles.correlation(kernel.name, kernel.power, scaled)).max())
    return np.max(errors)  # which, unlike max, keeps a NaN


@pytest.mark.parametrize(("name", "power"), oracles.KERNELS)
@pytest.mark.parametrize(
    "places",
    [towns(250), np.array([[0, 0], [0.3, 0]]), np.array([[0, 0], [5e-5, 0]])],
    ids=["towns", "two sites", "two close sites"],
)
def test_all_correlations_meet_the_tolerance(name, power, places):
    kernel = Kernel(name, power)
    assert kernel.tolerance <= (5e-3 if name in ("gaussian", "spherical") or power == 1.9 else 1e-3)
    assert worst_error(tabulate(kernel, places), kernel, places) <= kernel.tolerance


@pytest.mark.parametrize("name", ["exponential", "gaussian"])
def test_tabulating_on_the_device(name):
    kernel, places = Kernel(name), towns(60)
    assert worst_error(tabulate(kernel, places, jnp), kernel, places) <= kernel.tolerance


def test_compiled_product_and_its_gradient():
    table = tabulate(Kernel("matern32"), towns(40))
    order, (u, weights) = len(table.weights), np.random.default_rng(1).normal(size=(2, 40))
    placed = jax.device_put(table)

    def exact(place):
        return weights @ table.atoms @ ((chebvander(place, order - 1)[0] @ table.weights) * u[table.owner])

    function = jax.jit(
        jax.value_and_grad(lambda x, u: weights @ placed.apply(chebyshev_basis(x, order), u), (0, 1))
    )
    value, (in_range, in_u) = function(0.37, u)
    assert_allclose(value, exact(0.37), rtol=1e-9)
    assert_allclose(in_range, oracles.gradient(exact, 0.37), rtol=1e-6)
    assert_allclose(in_u, table.backward(chebvander(0.37, order - 1), weights[None])[0], atol=1e-5)
    for place in (-1.0, 1.0, 7.0):
        value, (in_range, _) = function(place, u)
        assert_allclose(value, exact(min(place, 1)), rtol=1e-9)
        assert np.isfinite(in_range)


def test_the_table_is_built_at_full_precision():
    """A GPU's default rounds products to 10 bits, which no CPU run would show."""
    seen = []

    class Watching(Kernel):
        def __call__(self, scaled_distance):
            seen.append(jax.default_matmul_precision.value)
            return super().__call__(scaled_distance)

    tabulate_root(Watching(), 1 - np.eye(2), Span(-1, 0), 0.5, sparse.eye_array(2), np.zeros((1, 2)))
    assert set(seen) == {"highest"}
