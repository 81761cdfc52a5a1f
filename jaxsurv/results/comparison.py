"""Several fits of the same subjects, side by side."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxsurv.data.roster import Roster
from jaxsurv.draws import Described
from jaxsurv.errors import ConvergenceWarning, InputError, quoted
from jaxsurv.results.fit import Fit
from jaxsurv.results.scores import Score, scored, standard_error

_REMEDIES = {
    "last times": "Fit both to the same rows, in the same time unit.",
    "weights": "Give both the same `weights=`.",
    "background hazards": "Give both the same `background=`: the score omits the population's survival.",
}


def compare(fits: Mapping[str, Fit | Score], *, draws: int | None = None) -> pd.DataFrame:
    """A row for each fit, by name, from the best leave-one-out prediction to the worst.

    `elpd_diff` is the gap to the best, and `se_diff` its standard error. `waic` and `dic` are on the deviance
    scale, where smaller is better. In place of fits, `fits` may hold the results of `cross_validate`, of
    `loo` or of `waic`.
    """
    given = list(fits.values()) if isinstance(fits, Mapping) else []
    if not given or not all(isinstance(one, Fit | Score) for one in given):
        raise InputError('`compare` takes fits by name, as in {"static": fit, "dynamic": other}.')
    if len({one.kind if isinstance(one, Score) else "fit" for one in given}) > 1:
        raise InputError(
            "`compare` takes fits only, or scores of one kind only, such as those of `cross_validate`."
        )
    (first, reference), *others = fits.items()
    matches = {first: np.arange(len(Roster(reference.definition.study)))}
    for name, other in others:
        matches[name] = _matching(reference.definition, other.definition, quoted([first, name]))

    scores, rows = {}, {}
    for name, one in fits.items():
        scores[name], rows[name] = (one, _columns(one)) if isinstance(one, Score) else _criteria(one, draws)
    aligned = {name: score.pointwise.iloc[matches[name]] for name, score in scores.items()}
    if scores[first].kind == "cv":
        _check_folds({name: table["fold"].to_numpy() for name, table in aligned.items()})
    names = sorted(scores, key=lambda name: -scores[name].elpd)
    best, weight = (aligned[names[0]][column].to_numpy() for column in ("elpd", "weight"))
    for name, score in scores.items():
        gaps = aligned[name]["elpd"].to_numpy() - best
        rows[name] = {
            "elpd": score.elpd,
            "se": score.se,
            "elpd_diff": weight @ gaps,
            "se_diff": standard_error(gaps, weight),
            "mcse": score.mcse,
        } | rows[name]
    table = pd.DataFrame([rows[name] for name in names], pd.Index(names, name="model"))

    unconverged = [name for name, score in scores.items() if not score.converged]
    table.attrs["converged"] = not unconverged
    if unconverged:
        warnings.warn(f"NOT CONVERGED: {quoted(unconverged)}.", ConvergenceWarning, stacklevel=2)
    return table.rename_axis(columns="NOT CONVERGED") if unconverged else table


def _columns(score: Score) -> dict[str, Any]:
    return {f"p_{score.kind}": score.p} | ({"high_k": score.high_k} if score.kind == "loo" else {})


def _criteria(fit: Fit, draws: int | None) -> tuple[Score, dict[str, Any]]:
    assessment = fit._assessment(draws)
    scores, criterion = scored(assessment, fit.converged, smoothed=True)
    loo, waic = scores["loo"], scores["waic"]
    if criterion is None and not fit.definition.conjugate:
        criterion = assessment.deviance("marginal")
    dic, p_dic = criterion[:2] if criterion else (np.nan, np.nan)
    return loo, _columns(loo) | {"waic": -2 * waic.elpd, "p_waic": waic.p, "dic": dic, "p_dic": p_dic}


def _check_folds(folds: dict[str, np.ndarray]) -> None:
    (first, reference), *others = folds.items()
    for name, other in others:
        if not np.array_equal(pd.factorize(reference)[0], pd.factorize(other)[0]):
            raise InputError(
                f"{quoted([first, name])} left out different areas. Give both the same `by=` and `folds=`."
            )


def _matching(first: Described, second: Described, pair: str) -> np.ndarray:
    """For each subject of `first`, the same one in `second`. Likelihoods on other scales are refused."""
    _check_scales(first, second, pair)
    rosters = Roster(first.study), Roster(second.study)
    if len(rosters[0]) != len(rosters[1]):
        raise InputError(
            f"{pair} are fits to different subjects: {len(rosters[0]):,} and {len(rosters[1]):,}. "
            'Fit both to the same rows, with the same `id=`. With `missing="drop"`, first drop the rows that '
            "either would."
        )
    outcomes = [_outcomes(roster) for roster in rosters]
    # The rows may be shuffled. Subjects with one outcome are told apart by the columns that both fits have.
    names = [name for name in first.study.frame if name in second.study.frame]
    shared = [
        np.array([_sortable(one.study.frame[name])[one.last_row] for name in names]).reshape(-1, len(one))
        for one in rosters
    ]
    orders = [
        np.lexsort([*columns, *outcome.to_numpy(np.float32).T[::-1]])
        for columns, outcome in zip(shared, outcomes, strict=True)
    ]
    match = orders[1][np.argsort(orders[0])]
    if not np.array_equal(shared[0], shared[1][:, match]) and _difference(*outcomes) is None:
        return np.arange(len(match))  # the same order, with a covariate that was recoded
    if (found := _difference(outcomes[0], outcomes[1].iloc[match])) is not None:
        part, differs = found
        if (first.study.left is None) != (second.study.left is None) or first.study.unit != second.study.unit:
            raise InputError(
                f"{pair} treat times or ties differently, and a window's probability is not on the scale "
                "of an exact time's density. Give both the same outcome, time unit and `ties=`."
            )
        raise InputError(
            f"{pair} are fits to different outcomes: the {part} of {differs:,} subjects differ. "
            + _REMEDIES.get(part, "Fit both to the same rows, with the same outcome.")
        )
    return match


def _check_scales(first: Any, second: Any, pair: str) -> None:
    if first.family != second.family:
        raise InputError(
            f"{pair} are of different model families, whose likelihoods are not on one scale: one is a "
            "density in time, and the other a chance at each jump. Compare within a family."
        )
    if first.family == "beta_process" and first.process.concentration != second.process.concentration:
        raise InputError(
            f"{pair} have different concentrations. The score leaves out the prior's chance of a jump at "
            "each event time, so it compares links and covariates only. Give both the same `concentration=`."
        )


def _outcomes(roster: Roster) -> pd.DataFrame:
    """All that a subject's likelihood is of. Splitting a row in two changes none of it."""
    study = roster.study
    background = 0 if study.background is None else study.background
    totals = {
        "events": study.event,
        "event times": study.event * study.time,
        "windows": study.time - roster.left,
        "times at risk": study.time - roster.start,
    }
    columns = {"last times": study.time[roster.last_row]} | {
        name: roster.total(a) for name, a in totals.items()
    }
    return pd.DataFrame(
        columns | {"background hazards": roster.total(study.event * background), "weights": roster.weight}
    )


def _difference(first: pd.DataFrame, second: pd.DataFrame) -> tuple[str, int] | None:
    """The first column that differs by more than rounding, and for how many subjects."""
    for name in first:
        if count := np.sum(~np.isclose(first[name], second[name], rtol=1e-6, atol=0)):
            return name, int(count)
    return None


def _sortable(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.argsort(np.argsort(column.cat.categories))[column.cat.codes]
    return column.to_numpy()
