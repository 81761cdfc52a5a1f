"""How one variable becomes design columns: as it is, by level, or through a spline basis."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxsurv.data.cells import label
from jaxsurv.data.evaluate import as_factor, evaluate, numbers
from jaxsurv.data.quantiles import quantiles
from jaxsurv.data.rows import Table
from jaxsurv.errors import InputError, nearest, quoted
from jaxsurv.spec.expression import Expression
from jaxsurv.spec.terms import Factor, Spline, Variable

MAX_LEVELS = 1_000


@dataclass(frozen=True)
class Linear:
    expression: Expression

    @property
    def names(self) -> list[str]:
        return [self.expression.text]

    def read(self, table: Table) -> np.ndarray:
        return np.asarray(evaluate(self.expression, table))

    def column(self, values: np.ndarray, index: int) -> np.ndarray:
        return values


@dataclass(frozen=True)
class Levels:
    """An indicator per level. The first level is the reference."""

    expression: Expression
    levels: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [f"{self.expression.text}[{level}]" for level in self.levels]

    def read(self, table: Table) -> np.ndarray:
        factor = as_factor(evaluate(self.expression, table))
        positions = pd.Index(self.levels).get_indexer(factor.categories).astype(np.int16)
        codes = positions[factor.codes]
        if unseen := factor.categories[positions < 0].tolist():
            table.refuse(
                codes < 0,
                f"`{self.expression.text}` has the unseen level {quoted(unseen)}",
                f"The model knows {quoted(self.levels)}.{nearest(unseen[0], self.levels)}",
            )
        return codes

    def column(self, values: np.ndarray, index: int) -> np.ndarray:
        return values == index


@dataclass(frozen=True)
class Basis:
    """B-splines without the first, which the baseline stands for. `knots` includes both ends, once."""

    expression: Expression
    knots: tuple[float, ...]
    degree: int

    @property
    def names(self) -> list[str]:
        return [f"bs({self.expression.text})[{i}]" for i in range(1, len(self.knots) + self.degree - 1)]

    def read(self, table: Table) -> np.ndarray:
        return numbers(self.expression, table)

    def column(self, values: np.ndarray, index: int) -> np.ndarray:
        from scipy.interpolate import BSpline

        weights = np.eye(len(self.knots) + self.degree - 1)[index + 1]
        return BSpline(np.pad(self.knots, self.degree, "edge"), weights, self.degree)(values)


Coding = Linear | Levels | Basis


def learn_coding(variable: Variable, table: Table, share: np.ndarray | None = None) -> Coding:
    if isinstance(variable, Spline):
        return _learn_basis(variable, numbers(variable.expression, table), share)
    values = evaluate(variable.expression, table)
    if isinstance(variable, Factor):
        return _learn_levels(variable, values)
    if isinstance(values, pd.Categorical):
        return _learn_levels(Factor(variable.expression), values)
    return Linear(variable.expression)


def _learn_levels(factor: Factor, values: np.ndarray | pd.Categorical) -> Levels:
    name = factor.expression.text
    if (count := len(pd.unique(values))) > MAX_LEVELS:
        raise InputError(
            f"The factor `{name}` has {count:,} levels; the limit is {MAX_LEVELS:,}. "
            f"Group them, or write `frailty({name})`."
        )
    levels = as_factor(values).categories.tolist()
    if count == 1:
        raise InputError(f"`{name}` is constant: every row has `{levels[0]}`. Remove it from the formula.")
    reference = levels[0] if factor.reference is None else label(factor.reference)
    if reference not in levels:
        raise InputError(
            f"`{name}` has no level `{reference}` to be the reference.{nearest(reference, levels)} "
            f"Its levels are {quoted(levels)}."
        )
    return Levels(factor.expression, (reference, *(level for level in levels if level != reference)))


def _learn_basis(spline: Spline, values: np.ndarray, share: np.ndarray | None) -> Basis:
    knots = quantiles(values, np.linspace(0, 1, spline.df - spline.degree + 2), share)
    if (np.diff(knots) <= 0).any() or len(pd.unique(values)) <= spline.df:
        raise InputError(
            f"`{spline.expression.text}` has too few different values, or too many ties, for a spline with "
            f"`df={spline.df}`. Lower `df`, or use it without `bs()`."
        )
    return Basis(spline.expression, tuple(knots.tolist()), spline.degree)
