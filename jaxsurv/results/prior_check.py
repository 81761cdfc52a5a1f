"""Each hyperparameter's prior against its posterior."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from jaxsurv.draws import Draws
from jaxsurv.errors import InputError, nearest, quoted
from jaxsurv.results.tables import INTERVAL

_SCORES = np.linspace(-7, 7, 2801)
_LEVELS = (0.5, *INTERVAL)
_COLUMNS = [
    "prior_median",
    "prior_lower",
    "prior_upper",
    "median",
    "lower",
    "upper",
    "contraction",
    "prior_below",
]
_SMOOTHED_DRAWS = 4000
_MARGIN = 7.0  # how far the log of a vague prior is followed beyond the posterior


class _Margin(NamedTuple):
    quantile: Callable[[np.ndarray], np.ndarray]  # from the prior's normal score to the value, or to its log
    log: bool

    def scores(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.interp(np.log(values) if self.log else values, self.quantile(_SCORES), _SCORES)

    @np.errstate(over="ignore")
    def values(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(self.quantile(scores)) if self.log else self.quantile(scores)


def _margins(definition: Any) -> dict[str, _Margin]:
    priors = definition.priors
    if definition.family == "beta_process":
        return {"kappa": _linear(priors.kappa.log_quantile)} if priors.kappa else {}
    margins = {
        name: _linear(hyper.log_quantile) if name.endswith(".mixing") else _Margin(hyper.log_quantile, True)
        for name, hyper in priors.hypers.items()
    }
    if definition.correlation_names:
        walks, first = len(definition.path_names), priors.evolution.arguments[0]
        shape = (first - walks + 1) / 2 if priors.wishart else first - 1 + walks / 2
        margin = _Margin(lambda z: 2 * special.betaincinv(shape, shape, special.ndtr(z)) - 1, False)
        margins |= dict.fromkeys(definition.correlation_names, margin)
    return margins


def _linear(log_quantile: Callable[[np.ndarray], np.ndarray]) -> _Margin:
    return _Margin(lambda z: np.exp(log_quantile(z)), False)


def prior_table(definition: Any, draws: Draws) -> pd.DataFrame:
    margins, rows = _margins(definition), []
    for name, margin in margins.items():
        scores, posterior = margin.scores(draws.pooled(name)), np.quantile(draws.pooled(name), _LEVELS)
        prior = margin.values(special.ndtri(_LEVELS))
        rows.append([*prior, *posterior, 1 - scores.var(), special.ndtr(np.median(scores))])
    return pd.DataFrame(rows, pd.Index(list(margins), name="parameter"), _COLUMNS, float)


def prior_density(definition: Any, draws: Draws, name: str) -> pd.DataFrame:
    margins = _margins(definition)
    if not isinstance(name, str) or name not in margins:
        known = f"It has {quoted(margins, 20)}." if margins else "It has none."
        raise InputError(
            f"The model has no hyperparameter `{name!s:.80}`.{nearest(str(name), margins)} {known}"
        )
    margin, values = margins[name], draws.pooled(name)
    values = margin.quantile(margin.scores(values[:: -(-len(values) // _SMOOTHED_DRAWS)]))
    low, first, last, high = margin.quantile(np.array([-7, -2.8, 2.8, 7]))
    width = 0.9 * max(np.ptp(np.quantile(values, [0.16, 0.84])) / 2, 1e-9) * len(values) ** -0.2
    ends = np.quantile(values, [0.001, 0.999]) + np.array([-2, 2]) * width
    wide = np.linspace(max(first, ends[0] - _MARGIN), min(last, ends[1] + _MARGIN), 150)
    at = np.union1d(np.linspace(ends[0], ends[1], 150), wide).clip(*margin.quantile(np.array([-5.5, 5.5])))
    scores = np.unique(np.interp(at, margin.quantile(_SCORES), _SCORES))
    at, slope = (
        margin.quantile(scores),
        (margin.quantile(scores + 1e-3) - margin.quantile(scores - 1e-3)) / 2e-3,
    )
    # At a bound of the prior, part of the kernel falls outside.
    inside = special.ndtr((high - at) / width) - special.ndtr((low - at) / width)
    posterior = _normal((at[:, None] - values) / width).mean(1) / (width * inside)
    table = pd.DataFrame(
        {"value": margin.values(scores), "prior": _normal(scores) / slope, "posterior": posterior}
    )
    table.attrs["log"] = margin.log
    return table


def _normal(z: np.ndarray) -> np.ndarray:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
