"""Simulated studies of every design and term. Nothing here uses jaxsurv.

Follow-up runs from 0 to 1. The log hazard always has a walking baseline, `tv(a)` and `b`, and a study adds
any of the FEATURES. Covariates, places and visits are the same in every study of one `Shape`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.spatial.distance import cdist

# Each feature's term in the formula, if it has one.
FEATURES = {
    "entry": "",
    "changing": "dose",  # a time-dependent covariate
    "recurrent": "",
    "interval": "",
    "grouped": "",
    "weights": "",  # subjects that agree in everything become one row
    "background": "",
    "strata": "strata(centre)",
    "offset": "offset(known)",
    "spline": "bs(age, df=4)",
    "frailty": "frailty()",
    "shared": "frailty(hospital)",
    "icar": "icar(region)",
    "bym2": "bym2(region)",
    "field": "gp(x, y{lonlat})",
    "by": "gp(x, y{lonlat}, by=b)",
    "lonlat": "",
}
SPELLS = 3  # rows for each subject, if it has several
REGION_KM = 1500  # about the width of the region in longitude and latitude
_EARTH_KM = 6371.0088

Value = Callable[[str], float]  # gives the parameter of that name


@dataclass(frozen=True)
class Shape:
    features: tuple[str, ...]
    subjects: int
    intervals: int = 4
    sites: int = 12
    hospitals: int = 8
    regions: int = 9


class Study(NamedTuple):
    problem: dict[str, Any]  # the arguments of `js.Model`
    truth: dict[str, Any]  # by the names of a fit's parameters
    terms: pd.DataFrame  # each random term's share of each row's log hazard


def simulate(shape: Shape, value: Value, random: np.random.Generator, graph: Any = None) -> Study:
    """`graph` is a labelled adjacency matrix, in place of the `grid`."""
    has, truth = set(shape.features), {}
    graph = grid(shape.regions) if graph is None else graph
    people = _people(shape, graph)

    def drawn(name: str) -> float:
        return truth.setdefault(name, value(name))

    def walk(name: str) -> np.ndarray:
        steps = random.normal(size=shape.intervals - 1) / np.sqrt(shape.intervals - 1)
        return value(name) + drawn(f"{name}.walk_sd") * np.r_[0, steps.cumsum()]

    baselines = ["baseline[A]", "baseline[B]"] if "strata" in has else ["baseline"]
    paths = {name: walk("baseline") for name in baselines} | {"a": walk("a")}
    columns = people[["b"]].join(_spline(people["age"])) if "spline" in has else people[["b"]]
    effects = np.array([drawn(name) for name in columns])
    terms = pd.DataFrame(_random_terms(has, people, graph, drawn, random), people.index)

    stratum = (people["centre"] == "B").to_numpy(int) * ("strata" in has)
    shift = columns @ effects + terms.sum(axis=1) + people["known"] * ("offset" in has)
    shift += drawn("frailty.sd") * random.normal(size=len(people)) if "frailty" in has else 0
    log_hazard = np.array([paths[name] for name in baselines])[stratum] + np.outer(people["a"], paths["a"])
    dose = drawn("dose") if "changing" in has else 0.0
    outcome, rows = _follow(has, people, log_hazard + shift.to_numpy()[:, None], dose, random)

    # A fit's baseline is at the means over subjects, with a subject's rows weighted by their lengths.
    at_means = columns.mean() @ effects
    if "changing" in has:
        length = rows["stop"] - rows["start"]
        at_means += (
            dose * (rows["dose"] * length / length.groupby(rows.index).transform("sum")).sum() / len(people)
        )
    truth |= paths | {name: paths[name] + at_means for name in baselines}

    data = rows.join(people)
    if "weights" in has:
        used = [*rows, *(column for column in people if column != "id")]
        data["count"] = data.groupby(used)["id"].transform("size")
        data = data.drop_duplicates(used)
    lonlat = ", lonlat=True" if "lonlat" in has else ""
    named = [term.format(lonlat=lonlat) for name, term in FEATURES.items() if term and name in has]
    problem = {
        "formula": f"{outcome} ~ {' + '.join(['tv(a)', 'b', *named])}",
        "data": data.reset_index(drop=True),
        "intervals": np.linspace(0, 1, shape.intervals + 1),
    }
    options = [
        ("id", "id", "start" in rows),
        ("weights", "count", "weights" in has),
        ("background", "population", "background" in has),
        ("ties", "grouped", "grouped" in has),
        ("graph", _edge_list(graph), has & {"icar", "bym2"}),
    ]
    problem |= {name: setting for name, setting, needed in options if needed}
    return Study(problem, truth, terms.loc[data.index].reset_index(drop=True))


def _people(shape: Shape, graph: pd.DataFrame) -> pd.DataFrame:
    has, fixed, n = set(shape.features), np.random.default_rng(0), shape.subjects
    a, b = fixed.choice([-1.0, 1.0], (2, n)) if "weights" in has else fixed.normal(size=(2, n))
    site = fixed.permutation(n) % shape.sites
    x, y = fixed.random((shape.sites, 2))[site].T
    if "lonlat" in has:  # across the date line, and far enough north for degrees to mislead
        x, y = (345 + 30 * x) % 360 - 180, 55 + 13 * y
    people = {
        "id": np.arange(n),
        "a": a - a.mean(),
        "b": b - b.mean(),
        "centre": np.where(fixed.random(n) < 0.5, "A", "B") if "strata" in has else "A",
        "known": fixed.choice([-0.5, 1.0], n) if "offset" in has else 0.0,
        "population": np.where(a > 0, 0.8, 0.2) if "background" in has else 0.0,
    }
    if has & {"field", "by"}:
        people |= {"x": x, "y": y}
    if "spline" in has:
        people["age"] = 40.0 + 4 * (fixed.permutation(n) % 11)
    if "shared" in has:
        people["hospital"] = fixed.permutation(n) % shape.hospitals
    if has & {"icar", "bym2"}:  # the first region has no subjects
        people["region"] = graph.index[1 + fixed.permutation(n) % (len(graph) - 1)]
    return pd.DataFrame(people)


def _spline(age: pd.Series) -> pd.DataFrame:
    knots = np.r_[[age.min()] * 4, age.median(), [age.max()] * 4]
    basis = BSpline.design_matrix(age.to_numpy(), knots, 3).toarray()[:, 1:]
    return pd.DataFrame(basis, columns=[f"bs(age)[{k}]" for k in range(1, 5)])


def grid(regions: int) -> pd.DataFrame:
    """A labelled adjacency matrix. The last three regions are a pair and an island."""
    cells = np.column_stack(np.divmod(np.arange(regions - 3), round((regions - 3) ** 0.5)))
    cells, labels = np.vstack([cells, [[-5, 0], [-5, 1], [-9, 0]]]), [f"r{k}" for k in range(regions)]
    return pd.DataFrame((cdist(cells, cells) == 1).astype(int), labels, labels)


def _edge_list(graph: pd.DataFrame) -> pd.DataFrame:
    """An island has a row with no neighbour."""
    origin, end = (graph.index[each] for each in np.nonzero(graph.to_numpy()))
    islands = graph.index.difference(origin)
    return pd.DataFrame({"from": [*origin, *islands], "to": [*end, *[None] * len(islands)]})


def _random_terms(
    has: set[str], people: pd.DataFrame, graph: pd.DataFrame, drawn: Value, random: np.random.Generator
) -> dict[str, np.ndarray]:
    terms = {}
    if "shared" in has:
        hospital = people["hospital"].to_numpy()
        terms["hospital"] = drawn("hospital.sd") * random.normal(size=hospital.max() + 1)[hospital]
    if has & {"icar", "bym2"}:
        mixing = drawn("region.mixing") if "bym2" in has else 1.0
        total = mixing**0.5 * _icar(graph, random) + (1 - mixing) ** 0.5 * random.normal(size=len(graph))
        terms["region"] = drawn("region.sd") * total[graph.index.get_indexer(people["region"])]
    for feature, name, factor in [("field", "gp", 1.0), ("by", "b.gp", people["b"].to_numpy())]:
        if feature in has:
            places, site = np.unique(people[["x", "y"]].to_numpy(), axis=0, return_inverse=True)
            distance = _chords(*np.radians(places.T)) if "lonlat" in has else cdist(places, places)
            root = np.linalg.cholesky(np.exp(-distance / drawn(f"{name}.range")))
            terms[name] = factor * drawn(f"{name}.sd") * (root @ random.normal(size=len(places)))[site]
    return terms


def _chords(longitude: np.ndarray, latitude: np.ndarray) -> np.ndarray:
    """From the haversine formula."""
    across, up = (np.sin((angle[:, None] - angle) / 2) ** 2 for angle in (longitude, latitude))
    return 2 * _EARTH_KM * np.sqrt(up + np.outer(np.cos(latitude), np.cos(latitude)) * across)


def _icar(graph: pd.DataFrame, random: np.random.Generator) -> np.ndarray:
    """In each component it sums to zero, and its variances' geometric mean is 1. An island is N(0, 1)."""
    adjacency, values = graph.to_numpy(float), random.normal(size=len(graph))
    component = sparse.csgraph.connected_components(adjacency)[1]
    for label in np.flatnonzero(np.bincount(component) > 1):
        inside = np.flatnonzero(component == label)
        near = adjacency[np.ix_(inside, inside)]
        covariance = np.linalg.inv(np.diag(near.sum(1)) - near + 1 / len(inside))
        free = np.linalg.cholesky(covariance) @ values[inside]
        values[inside] = (free - free.mean()) / np.exp(
            np.log(np.diag(covariance) - 1 / len(inside)).mean() / 2
        )
    return values


def _follow(
    has: set[str], people: pd.DataFrame, log_hazard: np.ndarray, effect: float, random: np.random.Generator
) -> tuple[str, pd.DataFrame]:
    """The formula's outcome, and its columns, indexed by subject.

    A subject's hazard starts at its entry, so the frailty's distribution is that among subjects at entry.
    """
    fixed, (n, intervals) = np.random.default_rng(1), log_hazard.shape
    population = people["population"].to_numpy()[:, None]
    if has & {"entry", "changing", "recurrent"}:
        now = fixed.uniform(0, 0.6, n) * ("entry" in has)
        count = SPELLS if has & {"changing", "recurrent"} else 1
        longest, spells, followed = (1 - now) / count, [], np.ones(n, bool)
        for _ in range(count):
            visit, dose = now + longest * fixed.uniform(0.8, 1, n), fixed.normal(size=n)
            event = _first_event(now, np.exp(log_hazard + effect * dose[:, None]) + population, random)
            spell = {"start": now, "stop": np.minimum(event, visit), "status": event <= visit, "dose": dose}
            spells.append(pd.DataFrame(spell)[followed])
            now, followed = spell["stop"], followed & ((event > visit) | ("recurrent" in has))
        return "Surv(start, stop, status)", pd.concat(spells)

    event = _first_event(np.zeros(n), np.exp(log_hazard) + population, random)
    if "interval" in has:  # a quarter of the subjects are watched throughout, and the rest seen three times
        visits = np.column_stack([np.zeros(n), np.sort(fixed.uniform(0.1, 1, (n, 3))), np.full(n, np.inf)])
        seen = (visits < event[:, None])[:, :-1].sum(1)
        watched = (np.arange(n) % 4 == 0) & (event <= visits[:, -2])
        left, right = (np.where(watched, event, visits[np.arange(n), k]) for k in (seen - 1, seen))
        return "Interval(left, right)", pd.DataFrame({"left": left, "right": right})
    time = np.minimum(event, 1)
    if "grouped" in has:  # the units do not end at the cuts
        time = np.ceil(time * (intervals + 1)) / (intervals + 1)
    return "Surv(time, status)", pd.DataFrame({"time": time, "status": event <= 1})


def _first_event(start: np.ndarray, hazard: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """After `start`, for a `hazard` (subject, interval). It is infinite if there is none by time 1."""
    cuts = np.linspace(0, 1, hazard.shape[1] + 1)
    times = np.maximum(cuts[:-1], start[:, None]) + random.exponential(size=hazard.shape) / hazard
    return np.where(times <= cuts[1:], times, np.inf).min(1)
