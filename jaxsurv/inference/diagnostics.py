"""Rank-normalised R-hat and effective sample sizes (Vehtari et al. 2021), for many parameters at once.

The numbers are ArviZ's. ArviZ takes tens of milliseconds a parameter, which would outlast the sampling.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, special

FEWEST_DRAWS = 8
_ELEMENTS_AT_ONCE = 1 << 20


class Diagnostics(NamedTuple):
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    r_hat: np.ndarray


def diagnose(draws: np.ndarray, superchains: int = 0) -> Diagnostics:
    """Diagnose each column of `draws` (chain, draw, parameter).

    With `superchains`, R-hat is nested (Margossian et al. 2024): it compares that many runs of neighbouring
    chains, each run having shared a start.
    """
    chains, count, parameters = draws.shape
    if count < FEWEST_DRAWS:
        return Diagnostics(*np.full((3, parameters), np.nan))
    step = max(1, _ELEMENTS_AT_ONCE // (chains * count))
    with np.errstate(invalid="ignore", divide="ignore"):
        parts = [_diagnose(draws[:, :, k : k + step], superchains) for k in range(0, parameters, step)]
    return Diagnostics(*np.concatenate(parts, axis=1))


def _diagnose(draws: np.ndarray, superchains: int) -> np.ndarray:
    draws = np.ascontiguousarray(draws.transpose(2, 0, 1), float)
    half = draws.shape[2] // 2
    halves = np.stack([draws[..., :half], draws[..., -half:]], axis=2).reshape(len(draws), -1, half)
    scores, ordered = _normal_scores(halves)
    low, high = np.quantile(draws, [0.05, 0.95], axis=(1, 2), keepdims=True)
    middle = np.median(ordered, axis=1)[:, None, None]
    folded = _normal_scores(np.abs(halves - middle))[0]
    tails = np.minimum(_ess(halves <= low), _ess(halves <= high))
    return np.stack(
        [_ess(scores), tails, np.maximum(_r_hat(scores, superchains), _r_hat(folded, superchains))]
    )


def _normal_scores(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normal scores of the ranks, ties averaged, and the sorted draws."""
    flat = draws.reshape(len(draws), -1)
    size, order = flat.shape[1], np.argsort(flat, axis=1)
    ordered, place = np.take_along_axis(flat, order, 1), np.arange(size, dtype=np.int32)
    differs = np.pad(ordered[:, 1:] != ordered[:, :-1], ((0, 0), (1, 1)), constant_values=True)
    first = np.maximum.accumulate(np.where(differs[:, :-1], place, 0), axis=1)
    last = np.minimum.accumulate(np.where(differs[:, 1:], place, size)[:, ::-1], axis=1)[:, ::-1]
    table = special.ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))
    scores = np.empty_like(flat)
    np.put_along_axis(scores, order, table[first + last], 1)
    return scores.reshape(draws.shape), ordered


def _r_hat(draws: np.ndarray, superchains: int) -> np.ndarray:
    means, within = draws.mean(2), draws.var(2, ddof=1).mean(1)
    if not superchains:
        return np.sqrt(1 - 1 / draws.shape[2] + means.var(1, ddof=1) / within)
    means = means.reshape(len(draws), superchains, -1)
    return np.sqrt(1 + means.mean(2).var(1, ddof=1) / (within + means.var(2, ddof=1).mean(1)))


def _ess(draws: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence, over all chains together."""
    parameters, chains, count = draws.shape
    means = draws.mean(2, keepdims=True)
    length = fft.next_fast_len(2 * count, real=True)
    spectrum = fft.rfft((draws - means).astype(np.float32), length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(1, dtype=float)
    covariance = fft.irfft(power, length)[:, :count] / count
    within = covariance[:, :1] * count / (count - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + means.var(1, ddof=1))
    correlation[:, 0] = 1

    pairs = correlation[:, : (count - 1) // 2 * 2].reshape(parameters, -1, 2)
    sums = pairs.sum(2)
    alive = np.logical_and.accumulate(sums > 0, axis=1)
    alive[:, -1] = False
    next_even = np.take_along_axis(pairs[:, :, 0], alive.sum(1)[:, None], 1)[:, 0]
    time = 2 * (np.minimum.accumulate(sums, axis=1) * alive).sum(1) - 1 + next_even.clip(0)
    return chains * count / np.maximum(time, 1 / np.log10(chains * count))
