"""Exact draws of a log-normal frailty given its subject's data, by rejection.

The density is proportional to exp(d z - H e^z - z^2 / (2 v)). It peaks at d v - w, where w is Lambert's W
of v H exp(d v), and at a distance t from there its log has fallen by (t^2 / 2 + w (e^t - 1 - t)) / v. That
fall is convex, so for any point on either side a flat top with exponential tails lies above the density.
"""

import numpy as np
from scipy import special


def draw_frailty(
    events: np.ndarray, log_hazard: np.ndarray, variance: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """One draw for each entry of the broadcast arguments. `log_hazard` is log H, and may be -inf."""
    shape = np.broadcast_shapes(events.shape, log_hazard.shape, variance.shape)
    v = np.broadcast_to(np.maximum(variance, 1e-100), shape)
    w = special.wrightomega(np.log(v) + log_hazard + events * v).clip(1e-300)
    peak, v, w = (events * v - w).ravel(), v.ravel(), w.ravel()

    # Where the fall is near 1, about half of all proposals or more are accepted.
    width = np.sqrt(2 * v / (1 + w))
    ends = np.stack([-width, np.minimum(width, np.logaddexp(2, np.log(2 * v) - np.log(w)))])
    for _ in range(3):
        ends -= (_fall(ends, w, v) - 1) * v / (ends + w * np.expm1(ends))
    falls = _fall(ends, w, v)
    masses = np.cumsum(np.vstack([np.abs(ends) * np.exp(-falls) / falls, ends[1] - ends[0]]), axis=0)

    distance, pending = np.full(len(peak), np.nan), np.flatnonzero(np.isfinite(masses[2]))
    while len(pending):
        piece = np.sum(random.random(len(pending)) * masses[2, pending] > masses[:2, pending], axis=0)
        end, fall = ends[piece % 2, pending], falls[piece % 2, pending]
        envelope = np.where(piece < 2, fall + random.exponential(size=len(pending)), 0)
        t = np.where(piece < 2, end * envelope / fall, random.uniform(*ends[:, pending]))
        accepted = _fall(t, w[pending], v[pending]) - envelope < random.exponential(size=len(pending))
        distance[pending[accepted]], pending = t[accepted], pending[~accepted]
    return (peak + distance).reshape(shape)


def draw_frailty_in_window(
    events: np.ndarray,
    log_hazard: np.ndarray,
    log_gap: np.ndarray,
    variance: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """The same for flat arrays, given one more event in a window whose cumulative hazard is exp(log_gap).

    The window's log chance is concave in z, so its tangent lies above it, and a tangent's slope acts as a
    fraction of an event. Any tangent gives exact draws; that at the peak wastes the fewest.
    """
    variance = np.maximum(variance, 1e-100)
    low, high = (_peak(events + more, log_hazard, variance) for more in (0, 1))
    for _ in range(4 + int(np.log2(1 + variance.max(initial=0)))):
        touch = (low + high) / 2
        rising = events + _window_slope(log_gap + touch) > np.exp(log_hazard + touch) + touch / variance
        low, high = np.where(rising, touch, low), np.where(rising, high, touch)
    touch = (low + high) / 2
    slope, height = _window_slope(log_gap + touch), _log_window(log_gap + touch)

    drawn, pending = np.empty(len(touch)), np.arange(len(touch))
    while len(pending):
        drawn[pending] = z = draw_frailty(
            (events + slope)[pending], log_hazard[pending], variance[pending], random
        )
        tangent = height[pending] + slope[pending] * (z - touch[pending])
        pending = pending[tangent - _log_window(log_gap[pending] + z) > random.exponential(size=len(z))]
    return drawn


def _peak(events: np.ndarray, log_hazard: np.ndarray, v: np.ndarray) -> np.ndarray:
    return events * v - special.wrightomega(np.log(v) + log_hazard + events * v)


def _log_window(log_gap: np.ndarray) -> np.ndarray:
    """log(1 - exp(-G))."""
    capped = log_gap.clip(max=6)
    return capped + np.log(special.exprel(-np.exp(capped)))


def _window_slope(log_gap: np.ndarray) -> np.ndarray:
    return 1 / special.exprel(np.exp(log_gap.clip(max=6)))


def _fall(t: np.ndarray, w: np.ndarray, v: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return (t * t / 2 + w * (np.expm1(t) - t)) / v
