"""Posterior draws as tidy tables."""

import numpy as np
import pandas as pd

INTERVAL = (0.025, 0.975)


@np.errstate(invalid="ignore", over="ignore")  # a vague prior can leave a range infinite
def summarise(draws: np.ndarray) -> pd.DataFrame:
    """A row for each column of `draws` (draw, quantity), with its 95% interval."""
    lower, upper = np.quantile(draws, INTERVAL, axis=0)
    sd = draws.std(0, ddof=min(1, len(draws) - 1))
    return pd.DataFrame({"mean": draws.mean(0), "sd": sd, "lower": lower, "upper": upper})


def as_text(table: pd.DataFrame) -> str:
    formats = dict.fromkeys(["mean", "sd", "lower", "upper"], "{:.4g}".format)
    formats |= {"ess_bulk": "{:.0f}".format, "ess_tail": "{:.0f}".format, "r_hat": "{:.3f}".format}
    return table.to_string(formatters=formats, index_names=False)
