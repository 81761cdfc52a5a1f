"""Exact draws of a log-normal frailty given its subject's data, by rejection.

The density is proportional to exp(d z - H e^z - z^2 / (2 v)). It peaks at d v - w, where w is Lambert's W
of v H exp(d v), and at a distance t from there its log has fallen by (t^2 / 2 + w (e^t - 1 - t)) / v. That
fall is convex, so for any point on either side a flat top with exponential tails lies above the density.
"""

import numpy as np
from scipy import special

_AT_ONCE = 1 << 13  # values, which then stay in the cache


def draw_frailty(
    events: np.ndarray, log_hazard: np.ndarray, variance: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """One draw for each entry of the broadcast arguments. `log_hazard` is log H, and may be -inf."""
    arguments = np.broadcast_arrays(events, log_hazard, np.maximum(variance, 1e-100))
    flat = [a.ravel() for a in arguments]
    envelopes = np.empty((10, len(flat[0])))
    for part in _parts(len(flat[0])):
        envelopes[:, part] = _envelope(*(a[part] for a in flat))
    drawn, pending = np.full(len(flat[0]), np.nan), np.flatnonzero(np.isfinite(envelopes[-1]))
    while count := len(pending):
        chances = [draw(count) for draw in 2 * (random.random, random.standard_exponential)]
        for part in _parts(count):
            some = pending[part]
            drawn[some] = _propose(envelopes.take(some, axis=1), *(a[part] for a in chances))
        pending = pending[np.isnan(drawn[pending])]
    return drawn.reshape(arguments[0].shape)


def _parts(count: int) -> list[slice]:
    return [slice(start, start + _AT_ONCE) for start in range(0, count, _AT_ONCE)]


def _envelope(events: np.ndarray, log_hazard: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, ...]:
    """The peak, w and v; the flat top's two ends and the falls there; then the three pieces' running mass."""
    w = special.wrightomega(np.log(v) + log_hazard + events * v).clip(1e-300)
    # Where the fall is near 1, about half of all proposals or more are accepted.
    width = np.sqrt(2 * v / (1 + w))
    ends = np.stack([-width, np.minimum(width, np.log(np.exp(2) + 2 * v / w))])
    for _ in range(3):
        grown = w * np.expm1(ends)
        ends -= (ends * (ends / 2 - w) + grown - v) / (ends + grown)
    falls = _fall(ends, w, v)
    left, right = np.abs(ends) * np.exp(-falls) / falls
    return events * v - w, w, v, *ends, *falls, left, left + right, left + right + (ends[1] - ends[0])


def _propose(
    envelope: np.ndarray, piece: np.ndarray, depth: np.ndarray, along: np.ndarray, slack: np.ndarray
) -> np.ndarray:
    """A draw, or NaN where it is rejected, from two pairs of a uniform and an exponential."""
    peak, w, v, low, high, low_fall, high_fall, left, tails, total = envelope
    on_left, in_tail = piece * total <= left, piece * total <= tails
    end, fall = np.where(on_left, low, high), np.where(on_left, low_fall, high_fall)
    height = (fall + depth) * in_tail
    t = np.where(in_tail, end * height / fall, low + (high - low) * along)
    return np.where(_fall(t, w, v) - height < slack, peak + t, np.nan)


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
