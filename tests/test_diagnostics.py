"""Effective sample sizes and R-hat against ArviZ, and the stopping rule on made-up chains."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal

from jaxsurv.inference.diagnostics import diagnose
from jaxsurv.inference.stopping import Rule

AXES = {"chain_axis": 0, "draw_axis": 1}


def awkward(chains, draws):
    """Independent, slow, antithetic, heavy-tailed, tied, offset, unequally wide and drifting chains."""
    noise = np.random.default_rng(draws).normal(size=(8, chains, draws))
    first = (np.arange(chains) == 0)[:, None]
    columns = [
        noise[0],
        signal.lfilter([1], [1, -0.9], noise[1]),
        signal.lfilter([1], [1, 0.6], noise[2]),
        np.exp(3 * noise[3]),
        np.round(3 * noise[4]),
        noise[5] + first,
        noise[6] * (1 + 2 * first),
        noise[7] + np.linspace(0, 2, draws),
    ]
    return np.stack(columns, axis=2)


@pytest.mark.parametrize("shape", [(4, 500), (4, 201), (2, 1000), (64, 40), (8, 12)])
def test_equal_to_arviz(shape):
    draws = awkward(*shape)
    found = diagnose(draws)
    assert_allclose(found.r_hat, array_stats.rhat(draws, **AXES), rtol=1e-9)
    assert_allclose(found.ess_bulk, array_stats.ess(draws, method="bulk", **AXES), rtol=1e-4)
    assert_allclose(
        found.ess_tail, array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **AXES), rtol=1e-4
    )


@pytest.mark.parametrize("shape", [(128, 26), (32, 101)])
def test_nested_r_hat_equals_arviz(shape):
    draws, runs = awkward(*shape), np.repeat(np.arange(8), shape[0] // 8)
    draws[runs == 3, :, 0] += 0.5
    assert_allclose(diagnose(draws, 8).r_hat, array_stats.rhat_nested(draws, runs, **AXES), rtol=1e-9)


@settings(max_examples=20)
@given(st.permutations(range(4)), st.integers(-40, 40))
def test_units_and_the_order_of_chains_do_not_matter(order, exponent):
    draws = awkward(4, 60)
    assert_allclose(diagnose(draws[order] * 2.0**exponent), diagnose(draws), rtol=1e-4)


def problems(draws, superchains, divergences=0):
    diverging = np.arange(draws[..., 0].size).reshape(draws.shape[:2]) < divergences
    verdict = Rule(400, superchains).judge(["a", "b", "c"], draws, diagnose(draws, superchains), diverging)
    return "; ".join(verdict.problems)


@pytest.mark.parametrize(
    ("shape", "superchains"), [((4, 1000), 0), ((256, 26), 8)], ids=["ordinary", "nested"]
)
def test_the_rule(shape, superchains):
    good = np.random.default_rng(0).normal(size=(*shape, 3))
    assert problems(good, superchains) == ""
    assert "diverged" in problems(good, superchains, divergences=40)
    assert "too few" in problems(good[:, :5], superchains)

    apart, wide, stuck, constant, broken = (good.copy() for _ in range(5))
    run = slice(max(shape[0] // 8, 1))
    apart[run, :, 1] += 0.6
    wide[run, :, 1] *= 2
    for draws in (apart, wide):
        assert problems(draws, superchains).startswith("nested R-hat is" if superchains else "R-hat is")
        assert "for b" in problems(draws, superchains)
    stuck[1] = 0.01
    assert f"1 of {shape[0]} chains are stuck" in problems(stuck, superchains)
    constant[..., 2] = 1
    assert "for c" in problems(constant, superchains)
    broken[0, 3, 2] = np.nan
    assert "for c" in problems(broken, superchains)


def test_the_rule_needs_both_sample_sizes():
    draws = np.random.default_rng(1).normal(size=(4, 1000, 3))
    found = diagnose(draws)
    for short in ("ess_bulk", "ess_tail"):
        few = found._replace(**{short: np.array([900, 399.5, 900])})
        verdict = Rule(400).judge(["a", "b", "c"], draws, few, np.zeros((4, 1000), bool))
        assert verdict.problems == ("ESS is 399 for b, below 400",)
