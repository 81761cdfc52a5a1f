"""The values of a formula's expressions on a table."""

import numpy as np
import pandas as pd

from jaxsurv.data.cells import label
from jaxsurv.data.rows import Table
from jaxsurv.spec.expression import EQUALITIES, Call, Column, Constant, Expression

_OPERATIONS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
    "I": np.positive,
    "abs": np.abs,
    "cos": np.cos,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "negative": np.negative,
    "sin": np.sin,
    "sqrt": np.sqrt,
}


def evaluate(expression: Expression, table: Table) -> np.ndarray | pd.Categorical:
    """A value per row, or a scalar array for a constant. A step that gives no finite number is refused."""
    if isinstance(expression, Column):
        return table.values(expression.name)
    if isinstance(expression, Constant):
        return np.array(expression.value)
    if expression.function in EQUALITIES:
        subject, *others = (evaluate(argument, table) for argument in expression.arguments)
        equal = _equal(subject, others[0])
        for other in others[1:]:
            equal |= _equal(subject, other)
        return ~equal if expression.function == "!=" else equal
    with np.errstate(all="ignore"):
        values = _OPERATIONS[expression.function](*(numbers(a, table) for a in expression.arguments))
    undefined = np.broadcast_to(~np.isfinite(values), len(table))
    table.refuse(undefined, f"`{expression.text}` is infinite or undefined", _remedy(expression))
    return values


def numbers(expression: Expression, table: Table) -> np.ndarray:
    return np.asarray(evaluate(expression, table), np.float64)


def as_factor(values: np.ndarray | pd.Categorical) -> pd.Categorical:
    """The values as labels, with the levels that occur: in a categorical's own order, or by size."""
    factor = pd.Categorical(values)
    codes, used = pd.factorize(factor.codes, sort=True)
    return pd.Categorical.from_codes(codes, [label(level) for level in factor.categories[used]])


def _equal(left: np.ndarray | pd.Categorical, right: np.ndarray | pd.Categorical) -> np.ndarray:
    if all(side.dtype.kind in "bif" for side in (left, right)):
        return left == right
    if not left.ndim:
        left, right = right, left
    if not left.ndim:
        return np.array(label(left.item()) == label(right.item()))
    if right.ndim:
        return np.asarray(as_factor(left)) == np.asarray(as_factor(right))
    return as_factor(left).isin([label(right.item())])


def _remedy(call: Call) -> str:
    if call.function in ("log", "log2", "log10"):
        return f"It needs values above 0; where there are zeros, use `log1p({call.arguments[0].text})`."
    return "Correct those values, or use another transform."
