"""The quick form of benchmarks/calibration.py."""

import numpy as np
import pytest

from benchmarks.calibration import EXPERIMENTS, RANKS, calibrate, uniformity


@pytest.mark.parametrize(("name", "replicates"), [("engine-paper", 25), ("knots", 10), ("gibbs", 5)])
def test_ranks_are_uniform(name, replicates):
    assert calibrate(EXPERIMENTS[name], replicates)["uniform"]


def test_a_planted_error_fails():
    result = calibrate(EXPERIMENTS["planted"], 15)
    assert not result["uniform"]
    assert result["for"] == "frailty.sd"


def test_the_test_has_its_level_and_sees_a_posterior_that_is_too_narrow():
    random = np.random.default_rng(1)
    assert 0.02 < np.mean([uniformity(random.integers(RANKS, size=200)) < 0.05 for _ in range(300)]) < 0.09
    narrow = np.sum(random.normal(0, 0.6, (RANKS - 1, 200)) < random.normal(size=200), axis=0)
    assert uniformity(narrow) < 1e-4
