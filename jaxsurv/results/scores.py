"""How well a fit predicts subjects that it has not seen."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxsurv.assessment import Assessment, Criterion
from jaxsurv.draws import Described
from jaxsurv.errors import InputError
from jaxsurv.numerics.importance import FEWEST_DRAWS, good_k, leave_one_out, log_mean_exp

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData

_DOUBTFUL_K = 0.5  # beyond which the ratios have no variance
_NEGLIGIBLE, _INFLUENTIAL = 1e-3, 0.1  # the posterior variance of a subject's log likelihood
_BATCHES = 25
_TITLES = {"loo": "PSIS-LOO", "waic": "WAIC", "cv": "Cross-validation by area"}


@dataclass(frozen=True, eq=False, repr=False)
class Score:
    """The expected log predictive density of new subjects, summed over as many as the fit has.

    `pointwise` has a row for each subject, whose `elpd` and `p` count `weight` times.
    """

    kind: str  # "loo", "waic" or "cv"
    pointwise: pd.DataFrame
    mcse: float  # about how far `elpd` would move with other draws
    draws: int
    converged: bool
    definition: Described

    @property
    def elpd(self) -> float:
        """Larger is better. Times -2, it is on the scale of DIC."""
        return float(self.pointwise["elpd"] @ self.pointwise["weight"])

    @property
    def se(self) -> float:
        return standard_error(self.pointwise["elpd"].to_numpy(), self.pointwise["weight"].to_numpy())

    @property
    def p(self) -> float:
        """The effective number of parameters: by how much the fit flatters its own subjects."""
        return float(self.pointwise["p"] @ self.pointwise["weight"])

    @property
    def good_k(self) -> float:
        """The largest Pareto k that can be trusted with this many draws."""
        return good_k(self.draws)

    @property
    def high_k(self) -> int:
        """The number of subjects whose Pareto k is above `good_k`."""
        return int((self.pointwise["pareto_k"] > self.good_k).sum()) if self.kind == "loo" else 0

    def to_arviz(self) -> "ELPDData":
        """For ArviZ's functions, such as `compare` with its stacking weights."""
        import xarray as xr
        from arviz_stats import utils

        table = self.pointwise.iloc[repeated(self.pointwise["weight"].to_numpy())]
        arrays: Any = {
            name: xr.DataArray(table[name].to_numpy(), dims="subject")
            for name in ("elpd", "pareto_k")
            if name in table
        }
        # ArviZ for Python 3.11 takes the kind as a field, and later releases as a subclass.
        kind: dict[str, Any] = {"kind": "loo_kfold" if self.kind == "cv" else self.kind}
        subclass = getattr(utils, "ELPDDataLOO", None)
        record: Any = subclass if subclass and self.kind == "loo" else utils.ELPDData
        return record(
            **({} if subclass else kind),
            elpd=self.elpd,
            se=self.se,
            p=self.p,
            n_samples=self.draws,
            n_data_points=len(table),
            scale="log",
            warning=self.high_k > 0,
            good_k=self.good_k,
            elpd_i=arrays["elpd"],
            pareto_k=arrays.get("pareto_k"),
        )

    def __repr__(self) -> str:
        table = self.pointwise
        basis = f"{table['fold'].nunique()} refits" if self.kind == "cv" else f"{self.draws:,} draws"
        lines = [
            *([] if self.converged else ["NOT CONVERGED"]),
            f"{_TITLES[self.kind]} of {table['weight'].sum():,.10g} subjects, from {basis}",
            f"elpd {self.elpd:,.1f} (se {self.se:,.1f}, Monte Carlo error {self.mcse:.2g}), p {self.p:,.1f}",
        ]
        if self.kind == "loo":
            verdict = "their elpd is likely too high" if self.high_k else "the estimate is reliable"
            lines.append(f"Pareto k is above {self.good_k:.2g} for {self.high_k:,} of them: {verdict}.")
        return "\n".join(lines)


def standard_error(values: np.ndarray, weight: np.ndarray) -> float:
    """Of the weighted sum."""
    return float(np.sqrt(weight @ (values - np.average(values, weights=weight)) ** 2))


def repeated(weight: np.ndarray, most: int = 1 << 27) -> np.ndarray:
    """Each subject as often as its weight says, since ArviZ has no weights."""
    if (weight % 1).any():
        raise InputError("ArviZ has no weights, and fractional ones cannot be repeats. Use `js.compare`.")
    if weight.sum() > most:
        raise InputError(
            f"{weight.sum():,.0f} subjects are too many to pass to ArviZ; the limit here is {most:,}. "
            "`fit.loo()` and `js.compare` work at any size."
        )
    return np.repeat(np.arange(len(weight)), weight.astype(int))


def monte_carlo_error(by_draw: np.ndarray) -> float:
    """Of a mean over draws, from the means of consecutive batches."""
    means = [batch.mean() for batch in np.array_split(by_draw, min(_BATCHES, len(by_draw)))]
    return float(np.std(means, ddof=1) / np.sqrt(len(means)))


def scored(of: Assessment, converged: bool, smoothed: bool) -> tuple[dict[str, Score], Criterion | None]:
    """The scores "waic" and, if `smoothed`, "loo", and the marginal DIC if the same pass gives it."""
    if of.draws < FEWEST_DRAWS:
        raise InputError(f"This needs at least {FEWEST_DRAWS} draws, not {of.draws}. Sample for longer.")
    weight, totals, at_mean = of.roster.weight, np.zeros(of.draws), 0.0
    fitted, penalty, elpd, k = np.empty((4, len(weight)))
    for subjects, values, central in of.blocks(np.arange(len(weight))):
        removed = weight[subjects].clip(max=1)
        fitted[subjects], penalty[subjects] = log_mean_exp(values), removed * values.var(1, ddof=1)
        totals += weight[subjects] @ values
        at_mean += np.nan if central is None else weight[subjects] @ central
        if smoothed:
            elpd[subjects], k[subjects] = leave_one_out(values, removed)

    def score(kind: str, elpd: np.ndarray, **more: np.ndarray) -> Score:
        table = pd.DataFrame({"elpd": elpd, "p": fitted - elpd, "weight": weight} | more, of.roster.index())
        return Score(kind, table, monte_carlo_error(totals), of.draws, converged, of.definition)

    scores = {"waic": score("waic", fitted - penalty)}
    if smoothed:
        integrated = np.zeros(len(weight), bool)
        k[(k > _DOUBTFUL_K) & (penalty < _NEGLIGIBLE)] = 0  # the shape of so small a tail does not matter
        # k alone would not do: it is low when the draws happen to miss the tail, and elpd is then too high.
        doubtful = ((k > _DOUBTFUL_K) | (penalty > _INFLUENTIAL)) & (weight >= 1)
        for subjects, values, _ in of.integrated(np.flatnonzero(doubtful)):
            elpd[subjects], k[subjects] = leave_one_out(values, np.ones(len(subjects)))
            integrated[subjects] = True
        scores["loo"] = score("loo", elpd, pareto_k=k, integrated=integrated)
    return scores, None if np.isnan(at_mean) else Criterion.of(totals.mean(), at_mean, "marginal")
