"""The explicit model's densities, in each of their three forms."""

import jax
import jax.numpy as jnp
import numpy as np
import paper
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer.util import log_density

import jaxsurv as js

SEEDS = st.integers(0, 2**32 - 1)
pytestmark = pytest.mark.usefixtures("x64")


def random_point(model, seed):
    return model.initial_point + 0.7 * np.random.default_rng(seed).normal(size=len(model.initial_point))


def random_state(model, seed):
    return jax.device_get(model.state(random_point(model, seed)))


def free_values(state):
    """The values that the joint density is over."""
    if (correlation := state.walk_correlation) is not None:
        state = state._replace(walk_correlation=correlation[np.tril_indices(len(correlation), -1)])
    return ravel_pytree(state)[0]


@pytest.mark.parametrize("problem", paper.PROBLEMS)
def test_joint_density_equals_scipy(problem):
    model = paper.model(problem)
    for seed in range(3):
        state = random_state(model, seed)
        assert model.joint.log_density(state) == pytest.approx(paper.log_joint(problem, state), abs=1e-8)


@pytest.mark.parametrize("problem", paper.PROBLEMS)
def test_priors_and_likelihood_add_up_to_the_joint_density(problem):
    joint, state = paper.model(problem).joint, random_state(paper.model(problem), 0)
    priors = sum(joint.log_prior(block, state) for block in joint.blocks if block != "constant")
    assert priors + joint.log_likelihood(state).sum() == pytest.approx(
        float(joint.log_density(state)), abs=1e-9
    )


@pytest.mark.parametrize("problem", paper.PROBLEMS)
def test_each_full_conditional_differs_from_the_joint_density_by_a_constant(problem):
    model = paper.model(problem)
    blocks = [(block, None) for block in model.joint.blocks] + [
        ("paths", 0),
        ("paths", 1),
        ("walk_variance", 1),
    ]

    @settings(max_examples=3)
    @given(SEEDS)
    def check(seed):
        state, other = random_state(model, seed), random_state(model, seed + 1)
        before = paper.log_joint(problem, state)
        for block, index in blocks:
            old, new = (getattr(each, block)[... if index is None else index] for each in (state, other))
            conditional = model.joint.full_conditional(block, state, index)
            after = paper.log_joint(problem, jax.device_get(state.replaced(block, new, index)))
            assert conditional(new) - conditional(old) == pytest.approx(after - before, abs=1e-7), block

    check()


@pytest.mark.parametrize("problem", ["lkj", "wishart"])
def test_log_density_is_the_joint_density_with_the_jacobian(problem):
    model = paper.model(problem)
    jacobian = jax.jit(jax.jacfwd(lambda point: free_values(model.state(point))))
    gaps = [
        model.log_density(point)
        - paper.log_joint(problem, jax.device_get(model.state(point)))
        - np.linalg.slogdet(jacobian(point))[1]
        for point in (random_point(model, seed) for seed in range(4))
    ]
    assert np.ptp(gaps) < 1e-4  # the error of the priors' cubic tables


def test_gradient_and_named_parameters():
    model = paper.model("wishart")
    point, direction = random_point(model, 0), random_point(model, 1)
    difference = (
        model.log_density(point + 1e-6 * direction) - model.log_density(point - 1e-6 * direction)
    ) / 2e-6
    assert jax.grad(model.log_density)(point) @ direction == pytest.approx(float(difference), rel=1e-5)
    named, state = model.parameters(point), jax.device_get(model.state(point))
    assert list(named) == [*model.definition.shapes, "frailty()", "gp()"]
    assert named["gp.range"] == pytest.approx(1 / state.decay)
    assert named["b.walk_sd"] ** 2 == pytest.approx(state.walk_variance[2])
    assert named["walk.correlation[baseline, b]"] == state.walk_correlation[0, 2]
    assert (named["a"] == state.paths[1]).all()


@pytest.mark.parametrize("problem", ["lkj", "wishart"])
def test_numpyro_model_is_the_joint_density_with_the_jacobian(problem):
    model = paper.model(problem)
    shapes = jax.eval_shape(
        lambda: {
            name: site["value"]
            for name, site in handlers.trace(handlers.seed(model.numpyro_model, 0)).get_trace().items()
            if site["type"] == "sample" and not site["is_observed"]
        }
    )
    flat, unravel = ravel_pytree({k: np.zeros(3 if k == "walk.root" else v.shape) for k, v in shapes.items()})

    def sites(values):  # NumPyro's density of a Cholesky factor is over the entries below its diagonal
        named = unravel(values)
        below = jnp.zeros((3, 3)).at[np.tril_indices(3, -1)].set(named["walk.root"])
        return named | {"walk.root": below + jnp.diag(jnp.sqrt(1 - (below**2).sum(1)))}

    def state(values):
        return handlers.substitute(model.numpyro_model, sites(values))()

    @jax.jit
    def evaluate(values):
        jacobian = jax.jacfwd(lambda values: free_values(state(values)))(values)
        return log_density(model.numpyro_model, (), {}, sites(values))[0], state(values), jacobian

    gaps = []
    for values in np.random.default_rng(0).uniform(0.31, 0.69, (3, len(flat))):
        found, at, jacobian = jax.device_get(evaluate(values))
        gaps.append(found - paper.log_joint(problem, at) - np.linalg.slogdet(jacobian)[1])
    assert np.ptp(gaps) < 1e-8


@pytest.mark.parametrize(
    ("formula", "intervals", "blocks"),
    [
        ("1", 1, ["paths"]),
        ("a + frailty()", 1, ["paths", "constant", "frailty", "frailty_variance"]),
        ("1", 3, ["paths", "walk_variance"]),
    ],
)
def test_models_that_lack_blocks(formula, intervals, blocks):
    from jaxsurv.dynamic.explicit.moves import Sweep

    model = js.Model(
        f"Surv(time, status) ~ {formula}", paper.simulation().data, intervals=intervals, evolution="full"
    )
    assert model.joint.blocks == blocks
    state, sweep = model.state(model.initial_point), Sweep(model.joint)
    scales = np.ones(sum(len(steps) for _, steps in sweep.moves()))
    moved, rates = jax.eval_shape(lambda: sweep(jax.random.key(0), state, jnp.asarray(scales)))
    assert rates.shape == scales.shape
    assert jax.tree.map(np.shape, moved) == jax.tree.map(np.shape, state)
    assert jax.eval_shape(handlers.seed(model.numpyro_model, 0)).paths.shape == (1, intervals)
    assert np.isfinite(model.log_density(model.initial_point))


def test_without_float64_the_error_says_so():
    model = paper.model("paper")
    state = random_state(model, 0)
    calls = [
        lambda: model.log_density(model.initial_point),
        lambda: jax.jit(jax.grad(model.log_density))(model.initial_point),
        lambda: model.parameters(model.initial_point),
        lambda: model.joint.log_prior("decay", state),
        lambda: model.joint.full_conditional("decay", state)(1.0),
        model.numpyro_model,
    ]
    for call in calls:
        with jax.enable_x64(False), pytest.raises(js.InputError, match=r"float64.*jax_enable_x64"):
            call()


def test_bad_arguments_are_named():
    model = paper.model("diagonal")
    with pytest.raises(js.InputError, match="vmap"):
        model.log_density(np.zeros((2, 3)))
    with pytest.raises(js.InputError, match="24 rows"):
        model.numpyro_model(np.zeros(3))
    with pytest.raises(js.InputError, match="`block` must be one of"):
        model.joint.log_prior("walk_correlation", random_state(model, 0))
