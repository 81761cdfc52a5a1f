"""Posterior draws as tidy tables."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pandas as pd

INTERVAL = (0.025, 0.975)
SUMMARY = ("mean", "sd", "lower", "upper")
_RESERVED = (*SUMMARY, "time", "exceedance", "setting", "estimate")


def summarise(draws: np.ndarray) -> pd.DataFrame:
    """A row for each column of `draws` (draw, quantity), with its 95% interval."""
    return pd.DataFrame(summaries(draws.T), columns=list(SUMMARY))


@np.errstate(invalid="ignore", over="ignore")  # a vague prior can leave a range infinite
def summaries(values: np.ndarray) -> np.ndarray:
    """The last axis holds draws, and is replaced by `SUMMARY`."""
    ordered = np.array(values, order="C")
    ordered.sort()  # vectorised, so it is several times faster than `np.quantile`'s selection
    count = ordered.shape[-1]
    below, share = np.divmod(np.multiply(INTERVAL, count - 1), 1)
    first, second = (
        ordered[..., below.astype(int)],
        ordered[..., np.minimum(below + 1, count - 1).astype(int)],
    )
    mean = ordered.mean(-1, float)
    ordered -= mean[..., None].astype(ordered.dtype)
    sd = np.sqrt(np.einsum("...d,...d->...", ordered, ordered, dtype=float) / max(count - 1, 1))
    return np.concatenate([mean[..., None], sd[..., None], first + share * (second - first)], axis=-1)


def censored_summaries(values: np.ndarray, horizon: float) -> np.ndarray:
    """`SUMMARY`, the median and the share beyond, for times that are infinite where they pass `horizon`.

    The mean and sd count those at the horizon, and are NaN if the interval's upper end is beyond it.
    """
    ends = np.moveaxis(np.quantile(values, (*INTERVAL, 0.5), axis=-1, method="inverted_cdf"), 0, -1)
    moments = np.where(np.isinf(ends[..., [1]]), np.nan, summaries(np.minimum(values, horizon))[..., :2])
    return np.concatenate([moments, ends, np.isinf(values).mean(-1, keepdims=True)], axis=-1)


def gathered(
    blocks: Iterable[tuple[np.ndarray, np.ndarray]],
    count: int,
    summarise: Callable[[np.ndarray], np.ndarray] = summaries,
) -> np.ndarray:
    """The summaries of `count` rows, whose numbers and draws come a block at a time."""
    result = None
    for rows, values in blocks:
        found = summarise(values)
        result = np.empty((count, *found.shape[1:])) if result is None else result
        result[rows] = found
    assert result is not None
    return result


def column_name(name: str) -> str:
    """A column of the user's, in a table of results whose own columns it must not hide."""
    return f"{name}_" if name in _RESERVED else name


def labelled(
    values: np.ndarray, *labels: pd.DataFrame | Mapping, names: tuple[str, ...] = SUMMARY
) -> pd.DataFrame:
    """A row for each combination of the labels' rows, the last varying fastest, then `values` as `names`."""
    frames = [pd.DataFrame(label) for label in labels]
    rows = np.indices([len(frame) for frame in frames]).reshape(len(frames), -1)
    columns = {
        name: frame[name].array.take(at) for frame, at in zip(frames, rows, strict=True) for name in frame
    }
    return pd.DataFrame(columns | dict(zip(names, values.reshape(-1, len(names)).T, strict=True)))


def as_text(table: pd.DataFrame) -> str:
    formats = dict.fromkeys(["mean", "sd", "lower", "upper"], "{:.4g}".format)
    formats |= {"ess_bulk": "{:.0f}".format, "ess_tail": "{:.0f}".format, "r_hat": "{:.3f}".format}
    return table.to_string(formatters=formats, index_names=False)
