"""Posterior draws as tidy tables."""

import numpy as np
import pandas as pd

INTERVAL = (0.025, 0.975)


def summarise(draws: np.ndarray) -> pd.DataFrame:
    """A row for each column of `draws` (draw, quantity), with its 95% interval."""
    lower, upper = np.quantile(draws, INTERVAL, axis=0)
    sd = draws.std(0, ddof=min(1, len(draws) - 1))
    return pd.DataFrame({"mean": draws.mean(0), "sd": sd, "lower": lower, "upper": upper})


def flat_names(shapes: dict[str, tuple[int, ...]]) -> list[str]:
    """A name for each scalar. A path's intervals are numbered from 1."""
    return [
        f"{name}[interval {k + 1}]" if shape else name
        for name, shape in shapes.items()
        for k in range(shape[0] if shape else 1)
    ]


def unflatten(values: np.ndarray, shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """Cut the last axis of `values` into the named parameters. What is left over is dropped."""
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])
    parts = np.split(values, ends, axis=-1)
    return {
        name: part.reshape(*values.shape[:-1], *shape)
        for (name, shape), part in zip(shapes.items(), parts, strict=False)
    }


def as_text(table: pd.DataFrame) -> str:
    formats = dict.fromkeys(["mean", "sd", "lower", "upper"], "{:.4g}".format)
    formats |= {"ess_bulk": "{:.0f}".format, "ess_tail": "{:.0f}".format, "r_hat": "{:.3f}".format}
    return table.to_string(formatters=formats, index_names=False)
