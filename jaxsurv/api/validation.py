"""Cross-validation that leaves out whole areas, by real refits.

Held-out subjects stay in each refit with a weight of next to nothing. So every refit has the fit's own cuts,
design, priors and shapes, and the sampler itself kriges the field and draws the groups that it cannot see.
"""

import warnings
from dataclasses import dataclass, fields, replace
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from jaxsurv.api.base import BaseModel
from jaxsurv.api.dynamic import Model
from jaxsurv.data.roster import Roster
from jaxsurv.data.study import Study
from jaxsurv.dynamic.definition import Definition
from jaxsurv.errors import ConvergenceWarning, InputError
from jaxsurv.numerics.importance import log_mean_exp
from jaxsurv.progress import INTERRUPTED
from jaxsurv.results.checks import row_labels
from jaxsurv.results.dynamic import DynamicFit
from jaxsurv.results.fit import Fit
from jaxsurv.results.scores import Score, monte_carlo_error
from jaxsurv.spec.options import Checked, Whole

MOST_FOLDS = 100
BLOCKS_A_FOLD = 4
_UNSEEN = 1e-12  # a weight; rows of weight 0 would be dropped


class _Options(Checked):
    folds: Annotated[Whole, Field(ge=2, le=MOST_FOLDS)]
    blocks: Annotated[Whole, Field(ge=2, le=10_000)] | None


@dataclass(frozen=True, eq=False, kw_only=True)
class _Fold(Study):
    """A study whose sites keep the roles that they have in the whole one, whatever its weights."""

    whole: Study

    @property
    def single(self) -> np.ndarray:
        return self.whole.single


def _refit_model(definition: Definition, weight: np.ndarray) -> Model:
    parts = {part.name: getattr(definition.study, part.name) for part in fields(Study)}
    parts["weight"] = weight
    study, model = _Fold(**parts, whole=definition.study), Model.__new__(Model)
    BaseModel.__init__(model, replace(definition, study=study, explicit_priors=definition.prior_texts()))
    return model


def cross_validate(
    fit: Fit,
    by: object = None,
    *,
    folds: int = 5,
    blocks: int | None = None,
    seed: int | None = None,
    ess: float = 400,
    progress: bool = True,
) -> Score:
    """How well the model predicts the subjects of areas in which it has seen no one. It costs `folds` fits.

    Args:
        fit: a fit of the dynamic model.
        by: the areas: a column of `fit.data`, or a label for each of its rows. By default they are spatial
            blocks if the model has a field, and otherwise the levels of its group term.
        folds: the number of refits, among which whole areas are dealt out. With fewer areas, one for each.
        blocks: the number of spatial blocks, of equally many sites; by default four for each fold.
        seed: of the refits; by default the fit's.
        ess: the effective sample size that each refit must reach.
        progress: whether to show each refit's progress.
    """
    if not isinstance(fit, DynamicFit):
        raise InputError(
            "`cross_validate` takes a fit of the dynamic model. The beta process has no term for areas, "
            "so `fit.loo()` already scores a subject from anywhere."
        )
    options, definition = _Options.check({"folds": folds, "blocks": blocks}), fit.definition
    roster = Roster(definition.study)
    area = _areas(definition, by, options.blocks, options.folds)
    fold_of_row = _dealt(np.bincount(area, roster.weight[roster.subject]), options.folds)[area]
    fold, elpd, mcse, problems = fold_of_row[roster.last_row], np.empty(len(roster)), 0.0, []
    for k in np.unique(fold):
        # A subject that moves is hidden from every fold that it visits, and scored in its last.
        hidden = roster.total(fold_of_row == k) > 0
        if not definition.study.event[~hidden[roster.subject]].any():
            raise InputError(
                f"Without the areas of fold {k} there are no events. Use more `folds`, or smaller areas."
            )
        model = _refit_model(definition, np.where(hidden, _UNSEEN, roster.weight)[roster.subject])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            refit = model.fit(seed=fit.sampling.seed if seed is None else seed, ess=ess, progress=progress)
        if INTERRUPTED in refit.sampling.problems:
            raise KeyboardInterrupt
        problems += [f"fold {k}: {problem}" for problem in refit.sampling.problems]
        elpd[fold == k], error = _log_predictive(refit, np.flatnonzero(fold == k), roster.weight)
        mcse = float(np.hypot(mcse, error))
    if problems:
        warnings.warn(f"NOT CONVERGED: {'; '.join(problems)}.", ConvergenceWarning, stacklevel=2)
    fitted = _log_predictive(fit, np.arange(len(roster)), roster.weight)[0]
    table = pd.DataFrame(
        {"elpd": elpd, "p": fitted - elpd, "weight": roster.weight, "fold": fold}, roster.index()
    )
    return Score("cv", table, mcse, int(np.prod(refit.draws.shape)), not problems, definition)


def _log_predictive(fit: DynamicFit, subjects: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, float]:
    """Each subject's, and the Monte Carlo error of their weighted sum."""
    assessment = fit._assessment(None)
    found, influence = np.empty(len(weight)), np.zeros(assessment.draws)
    for some, values, _ in assessment.blocks(subjects):
        found[some] = log_mean_exp(values)
        influence += weight[some] @ np.exp(values - found[some, None])
    return found[subjects], monte_carlo_error(influence)


def _areas(definition: Definition, by: object, blocks: int | None, folds: int) -> np.ndarray:
    """A code from 0 for each row, which does not depend on the rows' order."""
    if by is None and definition.formula.field:
        return _spatial_blocks(definition.sites.coordinates, blocks or BLOCKS_A_FOLD * folds)[
            definition.sites.of_row
        ]
    if blocks is not None:
        raise InputError(
            "`blocks` cuts up the sites of a `gp()` term. It needs one, and cannot go with `by`."
        )
    if by is None:
        columns = {term.column for term in definition.formula.groups}
        if len(columns) != 1:
            raise InputError(
                "Say which areas to leave out: `by` is a column of `fit.data`, or a label for each row."
            )
        (by,) = columns
    codes = np.unique(row_labels(Roster(definition.study), by).astype(str).to_numpy(), return_inverse=True)[1]
    if not codes.any():
        raise InputError("`by` has one area, and leaving that out leaves nothing. It needs at least two.")
    return codes


def _spatial_blocks(places: np.ndarray, count: int) -> np.ndarray:
    """Each place's block, from cutting the longer side again and again."""
    if min(count, len(places)) == 1:
        return np.zeros(len(places), int)
    count, block = min(count, len(places)), np.empty(len(places), int)
    order = np.argsort(places[:, places.std(0).argmax()], kind="stable")
    low, high = np.split(order, [len(places) * (half := count // 2) // count])
    block[low], block[high] = (
        _spatial_blocks(places[low], half),
        half + _spatial_blocks(places[high], count - half),
    )
    return block


def _dealt(sizes: np.ndarray, folds: int) -> np.ndarray:
    """Each area's fold: from the largest down, it joins the fold that is then smallest."""
    fold, totals = np.empty(len(sizes), int), np.zeros(folds)
    for area in np.argsort(-sizes, kind="stable"):
        fold[area] = totals.argmin()
        totals[fold[area]] += sizes[area]
    return fold
