"""A population's average at many places or regions.

Moving everyone adds one number to every log hazard. So in each draw the average is a smooth function of
that number, which is tabulated once and read off at each place.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.fft import dct

from jaxsurv.data.evaluate import as_factor
from jaxsurv.data.labels import join
from jaxsurv.data.table import Table
from jaxsurv.numerics.pieces import pieces
from jaxsurv.prediction.dynamic import DynamicPredictor
from jaxsurv.prediction.new import Columns
from jaxsurv.prediction.request import Request
from jaxsurv.prediction.standardize import Population

TOLERANCE = 1e-3  # the root mean square over draws of the series' last two terms, over the largest value
_ORDERS = (4, 8, 16, 32, 64, 128)  # each one's nodes include the last one's
_SHIFTS_AT_ONCE = 1 << 25
_VALUES_AT_ONCE = 1 << 18


def shifting_terms(predictor: DynamicPredictor, by: pd.DataFrame) -> list[str]:
    """The terms through which the columns of `by` act, if all that they do is to add one number."""
    formula, study, names = predictor.definition.formula, predictor.definition.study, {*by}
    places = {*formula.field.coordinates} if formula.field else set()
    if not names <= {*Columns.of(study.coding).optional} or (names & places and not places <= names):
        return []
    groups = [term for term in formula.groups if term.column in names]
    for term in groups:
        labels = as_factor(Table(by).values(term.column)).categories.tolist()
        if (join(labels, study.groups[term.name].levels, f"`{term.column}`") < 0).any():
            return []  # an unseen group adds variance
    return [field.name for field in formula.fields if names & places] + [term.name for term in groups]


def moved_averages(
    predictor: DynamicPredictor, population: Population, by: pd.DataFrame, terms: list[str], request: Request
) -> Iterator[np.ndarray]:
    """As `standardize.averages`, where the columns of `by` act only through `terms`."""
    population.check_size(_ORDERS[2], request)
    step = max(1, _SHIFTS_AT_ONCE // request.draws)
    for start in range(0, len(by), step):
        shifts = predictor.shifts(Table(by.iloc[start : start + step]), terms, request)
        centre, half = (shifts.max(0) + shifts.min(0)) / 2, np.ptp(shifts, axis=0) / 2 + 1e-6
        series, largest = _series(predictor, population, terms, centre, half, request)
        for some in pieces(shifts, _VALUES_AT_ONCE // series[0].size):
            place = ((some - centre) / half)[:, None, None]
            yield np.polynomial.chebyshev.chebval(place, series, tensor=False).clip(0, largest)


def _series(
    predictor: DynamicPredictor,
    population: Population,
    terms: list[str],
    centre: np.ndarray,
    half: np.ndarray,
    request: Request,
) -> tuple[np.ndarray, np.ndarray]:
    """A Chebyshev series (order, subgroup, time, draw) in the shift, and the function's largest value."""
    found: dict[float, np.ndarray] = {}
    subjects = predictor.subjects(population.members, request, without=terms)
    for order in _ORDERS:
        for angle in (angles := np.arange(order + 1) / order):
            if angle not in found:
                shift = centre + half * np.cos(np.pi * angle)
                found[angle] = population.average(subjects.curves(shift)).astype(np.float32)
        values = np.array([found[angle] for angle in angles])
        series = dct(values, 1, axis=0) / order
        series[[0, -1]] /= 2
        tail = np.sqrt(np.mean(series[-2:] ** 2, axis=(0, -1)))
        if (tail <= TOLERANCE * values.max(axis=(0, -1))).all():
            break
    return series, values.max(0)
