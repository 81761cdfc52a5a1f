"""Leave-one-out by Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao & Gabry 2024).

This is ArviZ's algorithm, and a test holds it to ArviZ's result. ArviZ takes one subject at a time and sorts
all its draws; here a block of subjects goes at once, and only the tails are sorted.
"""

import numpy as np
from scipy import special

FEWEST_DRAWS = 25  # which gives a tail of five
_PRIOR_K, _PRIOR_DRAWS = 0.5, 10
_FLAT = 1e-9  # log likelihoods that differ by less have no tail to fit


def good_k(draws: int) -> float:
    """The largest Pareto k at which so many draws give a reliable estimate."""
    return min(1 - 1 / float(np.log10(draws)), 0.7)


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    top = values.max(1)
    return top + np.log(np.exp(values - top[:, None]).mean(1))


@np.errstate(all="ignore")
def leave_one_out(log_likelihood: np.ndarray, removed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's log predictive density and Pareto k, from its log likelihood by (subject, draw).

    `removed` is the weight that leaves the data: 1, or less for a subject that has less.
    """
    draws = log_likelihood.shape[1]
    length = int(3 * draws**0.5 if draws > 225 else draws / 5)
    split = np.partition(log_likelihood, length, axis=1)
    split[:, :length] = np.sort(split[:, :length], axis=1)[:, ::-1]
    least = split[:, length - 1].copy()
    split -= least[:, None]
    log_ratios = -removed[:, None] * split
    ratios = np.exp(log_ratios)

    cutoff = ratios[:, length, None]
    k, scale = _fit_pareto(ratios[:, :length] - cutoff)
    depth = -np.log1p(-(np.arange(length) + 0.5) / length)
    smooth = (cutoff + scale[:, None] * depth * special.exprel(k[:, None] * depth)).clip(max=1)
    flat = split[:, length] < _FLAT
    fitted = np.isfinite(k) & ~flat
    ratios[fitted, :length], log_ratios[fitted, :length] = smooth[fitted], np.log(smooth[fitted])
    elpd = least + log_mean_exp(log_ratios + split) - np.log(ratios.mean(1))
    return elpd, np.where(fitted, k, np.where(flat, 0.0, np.inf))


def _fit_pareto(tails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale for each sorted row, by Zhang & Stephens' (2009) average over a grid."""
    length = tails.shape[1]
    points = 30 + int(length**0.5)
    quartile = tails[:, int(length / 4 + 0.5) - 1, None]
    grid = 1 / tails[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.column_stack([np.log(1 - b[:, None] * tails).mean(1) for b in grid.T])
    profile = length * (np.log(-grid / shapes) - shapes)
    weights = np.exp(profile - profile.max(1, keepdims=True))
    b = np.sum(weights * grid, axis=1) / weights.sum(1)
    k = np.log1p(-b[:, None] * tails).mean(1)
    return (length * k + _PRIOR_DRAWS * _PRIOR_K) / (length + _PRIOR_DRAWS), -k / b
