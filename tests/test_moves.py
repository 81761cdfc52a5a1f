"""The block sampler's moves, and the three slips in the paper's printed appendix."""

import jax
import jax.numpy as jnp
import numpy as np
import paper
import pytest
from jax.scipy.special import log_ndtr
from scipy import stats
from scipy.spatial.distance import cdist

from jaxsurv.dynamic.explicit import moves
from jaxsurv.dynamic.explicit.moves import Sweep

DRAWS = 20_000
pytestmark = pytest.mark.usefixtures("x64")


def each_key(function, *arguments):
    return jax.device_get(jax.jit(jax.vmap(function))(jax.random.split(jax.random.key(0), DRAWS), *arguments))


def some_state(model):
    return model.state(model.initial_point + np.random.default_rng(0).normal(size=len(model.initial_point)))


def fits(draws, law):
    return stats.kstest(draws, law.cdf).pvalue


def test_decay_move_keeps_its_target_near_zero_where_the_printed_equation_36_does_not(monkeypatch):
    start = np.random.default_rng(0).exponential(size=DRAWS)

    def after_ten_moves(key, decay):
        def move(decay, key):
            return moves.move_decay(key, decay, jnp.negative, jnp.asarray(1.5))[0], None

        return jax.lax.scan(move, decay, jax.random.split(key, 10))[0]

    assert fits(each_key(lambda *a: after_ten_moves(*a), start), stats.expon) > 0.01
    monkeypatch.setattr(moves, "log_ndtr", lambda x: -log_ndtr(x))  # Hastings' factor upside down
    assert fits(each_key(lambda *a: after_ten_moves(*a), start), stats.expon) < 1e-30


def test_full_u_is_inverse_wishart_where_equation_27_prints_the_wishart_density():
    model = paper.model("wishart")
    state = jax.device_get(some_state(model))
    steps = np.diff(state.paths) / np.sqrt(np.diff(model.cuts)[1:])
    df, scale = 4.5 + 3, 0.7 * np.eye(3) + steps @ steps.T
    moved = each_key(lambda key: Sweep(model.joint)._move_walk_variance(key, state, np.zeros(0))[0])
    sds = np.sqrt(moved.walk_variance)
    drawn = sds[:, :, None] * moved.walk_correlation * sds[:, None]
    expected = stats.invwishart(df, scale).rvs(DRAWS, random_state=0)
    for row, column in zip(*np.tril_indices(3), strict=True):
        assert stats.ks_2samp(drawn[:, row, column], expected[:, row, column]).pvalue > 0.001

    def over_u(k):
        at = state._replace(walk_variance=moved.walk_variance[k], walk_correlation=moved.walk_correlation[k])
        return paper.log_joint("wishart", at) - 2 * np.log(sds[k]).sum()

    conditional, some = np.array([over_u(k) for k in range(5)]), drawn[:5].T
    assert np.ptp(conditional - stats.invwishart(df, scale).logpdf(some)) < 1e-8
    for printed in (scale, np.linalg.inv(scale)):
        assert np.ptp(conditional - stats.wishart(df, printed).logpdf(some)) > 1


def test_field_variance_takes_its_own_sum_of_squares_where_the_appendix_names_the_frailtys():
    model = paper.model("paper")
    state, places = jax.device_get(some_state(model)), model.definition.sites.coordinates
    omega = np.exp(-state.decay * cdist(places, places)) + 1e-6 * np.eye(8)
    right = stats.invgamma(4 + 8 / 2, scale=2 + state.field @ np.linalg.solve(omega, state.field) / 2)
    frailty_scale = 1 + state.frailty @ state.frailty / 2
    printed = stats.invgamma(4 + 8 / 2, scale=frailty_scale)

    grid = np.array([0.2, 0.5, 1, 2])
    conditional = np.array([paper.log_joint("paper", state._replace(field_variance=v)) for v in grid])
    assert np.ptp(conditional - right.logpdf(grid)) < 1e-8 < 1 < np.ptp(conditional - printed.logpdf(grid))

    def both(key):
        sweep, none = Sweep(model.joint), np.zeros(0)
        frailty, field = (sweep._move_variance(term, key, state, none) for term in model.joint.terms)
        return field[0].field_variance, frailty[0].frailty_variance

    field, frailty = each_key(both)
    assert fits(field, right) > 0.01
    assert fits(field, printed) < 1e-30
    assert fits(frailty, stats.invgamma(4 + 24 / 2, scale=frailty_scale)) > 0.01


def test_diagonal_u_mixes_conjugate_and_metropolis_moves():
    """Chains that start in each variance's conditional, found on a grid, must stay in it."""
    model = paper.model("diagonal")
    state, sweep = jax.device_get(some_state(model)), Sweep(model.joint)
    assert sweep.metropolis_walks == [0, 2]
    squares = np.sum(np.diff(state.paths) ** 2 / np.diff(model.cuts)[1:], axis=1)
    grid = np.geomspace(1e-3, 100, 20_000)
    priors = [stats.lognorm(0.8, scale=np.exp(-1.4)), stats.invgamma(4, scale=1), stats.gamma(4, scale=0.1)]
    mass = [
        prior.pdf(grid) * grid**-0.5 * np.exp(-total / (2 * grid))
        for prior, total in zip(priors, squares, strict=True)
    ]
    cdfs = [np.cumsum(each) / each.sum() for each in mass]
    random = np.random.default_rng(0)
    start = np.column_stack([np.interp(random.random(DRAWS), cdf, grid) for cdf in cdfs])

    def move(key, variance):
        return sweep._move_walk_variance(key, state._replace(walk_variance=variance), np.ones(2))[
            0
        ].walk_variance

    moved = each_key(move, start)
    assert (np.mean(moved != start, axis=0) > 0.4).all()
    for draws, cdf in zip(moved.T, cdfs, strict=True):
        assert fits(np.interp(draws, grid, cdf), stats.uniform) > 0.001


def test_a_path_is_proposed_with_its_prior_covariance(monkeypatch):
    model = paper.model("wishart")
    state = some_state(model)
    monkeypatch.setattr(moves, "metropolis", lambda key, value, _, propose: (propose(key, value), 1.0))
    proposed = each_key(lambda key: Sweep(model.joint)._move_paths(key, state, np.full(3, 0.5))[0].paths[1])
    precision = -jax.hessian(lambda path: model.joint.log_prior("paths", state.replaced("paths", path, 1)))(
        state.paths[1]
    )
    whitened = (proposed - state.paths[1]) @ np.linalg.cholesky(precision) / 0.5
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(4), atol=0.04)
