"""A fit's predictions against its own data: survival curves and residuals."""

import numpy as np
import pandas as pd

from jaxsurv.assessment import Assessment
from jaxsurv.data.roster import Roster
from jaxsurv.errors import InputError, nearest, quoted
from jaxsurv.numerics.product_limit import Spans, product_limit
from jaxsurv.results import tables

MOST_GROUPS = 200
MOST_TIMES = 1000
_FEW_VALUES = 10  # a numeric column with more is cut at its quartiles
_GRID = 25  # times that are evenly spaced, and as many by the events
_REPLICATES = 2000
_CURVE_POINTS = 500
_STEADY_RISK_SET = 15
_MOST_SKIPPED = 0.2  # of the events


def row_labels(roster: Roster, by: object) -> pd.Series:
    """`by` is a column of the fit's data, or a label for each of its rows."""
    frame = roster.study.frame
    if isinstance(by, str):
        if by not in frame:
            raise InputError(
                f"The fit's data have no column `{by:.80}`.{nearest(by, frame)} They have {quoted(frame)}. "
                "For another, pass its values, one for each row of `fit.data`."
            )
        return frame[by]
    if np.asarray(by).shape != (len(frame),):
        raise InputError(
            f"`by` must be a column's name, or a label for each of the fit's {len(frame):,} rows."
        )
    labels = pd.Series(by).reset_index(drop=True)
    if labels.isna().any():
        raise InputError(f"`by` is missing in {labels.isna().sum():,} rows. Give every row a label.")
    return labels


def _groups(roster: Roster, by: object) -> pd.Categorical:
    labels = row_labels(roster, by)
    if labels.dtype.kind in "iuf" and labels.nunique() > _FEW_VALUES:
        labels = pd.qcut(labels, 4, duplicates="drop").cat.rename_categories(str)
    groups = pd.Categorical(labels)
    if len(groups.categories) > MOST_GROUPS:
        raise InputError(
            f"`by` has {len(groups.categories):,} levels, and the limit is {MOST_GROUPS}. Merge some."
        )
    return groups


def predictive_curves(
    of: Assessment,
    cuts: np.ndarray,
    subjects: np.ndarray,
    by: object,
    times: np.ndarray | None,
    given: float | None,
    seed: int,
) -> pd.DataFrame:
    roster, study = of.roster, of.roster.study
    groups = (
        pd.Categorical.from_codes(np.zeros(len(study.time), int), [0]) if by is None else _groups(roster, by)
    )
    rows = roster.rows_of(subjects)[0]
    spans = Spans(roster.start, roster.left, study.time, study.event, roster.weight[roster.subject]).select(
        rows
    )
    spans = spans if study.unit is None else _actuarial(spans, study.unit)
    members = [groups.codes[rows] == k for k in range(len(groups.categories))]
    if given is None:
        given = min(_steady_from(spans, members), np.inf if times is None else times.min(initial=np.inf))
    times, grid = _times(spans, cuts, times, given)
    if study.background is not None:
        spans = spans._replace(event=spans.event * of.residuals(subjects).share)
    cohorts = [spans.select(some) for some in members]
    watched, sizes = np.stack([_watch(cohort, grid) for cohort in cohorts], axis=1)
    later = (grid[:-1] >= given)[:, None]
    hazards = of.hazard_at_risk(subjects, groups.codes, grid, watched) * later
    random, parts = np.random.default_rng([seed, 4]), []
    for label, cohort, hazard, size in zip(groups.categories, cohorts, hazards, sizes, strict=True):
        if not len(at := times[times <= cohort.time.max(initial=-1)]):
            continue
        places, curve = np.searchsorted(grid, at), product_limit(cohort)
        part = tables.summarise(_replicates(hazard, size, random)[:, places])
        part["mean"] = np.r_[1, np.exp(-np.cumsum(hazard, axis=0)).mean(1)][places]
        part.insert(0, "observed", (curve.survival(at) / curve.survival(np.array([given]))).round(12))
        part.insert(
            0, "at_risk", cohort._replace(left=cohort.time).at_risk(at.clip(np.nextafter(given, np.inf)))
        )
        part.insert(0, "time", at)
        if by is not None:
            part.insert(0, "group", label)
        parts.append(part)
    table = pd.concat(parts, ignore_index=True)
    table.attrs["observed"] = "Life table" if study.unit else "Turnbull" if spans.windowed else "Kaplan-Meier"
    table.attrs["curve"] = "survival" if study.background is None else "net survival"
    table.attrs["given"] = float(given)
    return table


def _steady_from(spans: Spans, members: list[np.ndarray]) -> float:
    """When enough have entered each group. Before that, one death can take a whole curve to 0."""
    entries, latest = np.unique(spans.start), 0.0
    if len(entries) == 1 or not spans.event.any():
        return latest
    for some in members:
        counts = spans.select(some).at_risk(np.nextafter(entries, np.inf))
        latest = max(latest, entries[np.argmax(counts >= min(_STEADY_RISK_SET, counts.max() / 2))])
    return min(latest, np.quantile(spans.left[spans.event], _MOST_SKIPPED, method="lower"))


def _actuarial(spans: Spans, unit: float) -> Spans:
    """Those censored within a unit count as half at risk in it, as in a life table."""
    half = (
        unit
        / 2
        * (~spans.event & np.isclose(spans.time / unit % 1, 0.5) & (spans.start <= spans.time - unit / 2))
    )
    left, time = (
        np.where(half > 0, np.rint((spans.time + sign * half) / unit) * unit, now)
        for sign, now in ((-1, spans.left), (1, spans.time))
    )
    return spans._replace(left=left, time=time)


def _times(
    spans: Spans, cuts: np.ndarray, times: np.ndarray | None, given: float
) -> tuple[np.ndarray, np.ndarray]:
    """The times to report, and a grid from 0 that holds them and is fine enough to integrate on."""
    first, end = max(given, spans.start.min()), spans.time.max()
    if given >= end:
        raise InputError(f"`given` must be before the last time in the data, which is {end:g}.")
    if times is not None and not (
        0 < len(times) <= MOST_TIMES and given <= times.min() <= times.max() <= end
    ):
        raise InputError(
            f"`times` must be at most {MOST_TIMES:,} times from {given:g} to the last in the data, {end:g}."
        )
    events = np.r_[spans.time[spans.event & (spans.time > first)], end]
    grid = np.union1d(
        np.linspace(first, end, _GRID), np.quantile(events, np.linspace(0, 1, _GRID), method="lower")
    )
    if times is None and spans.windowed:  # the data say nothing of survival between the windows' ends
        ends = np.unique(np.r_[spans.left, spans.time, first])
        times = np.unique(ends[np.searchsorted(ends, grid)])
    times = grid if times is None else times
    return times, np.unique(np.r_[given, grid, times, cuts[cuts < end]])


def _watch(spans: Spans, grid: np.ndarray) -> np.ndarray:
    """For each bin, the time in which anyone is at risk, and the harmonic mean over it of how many are."""
    edges = np.unique(np.r_[spans.start, spans.left, spans.time, grid])
    count = spans.at_risk(edges[1:])
    parts = np.diff(edges) * (count > 0) / np.stack([np.ones_like(count), count.clip(1e-6)])
    watched, thinness = np.diff(
        np.pad(np.cumsum(parts, axis=1), ((0, 0), (1, 0)))[:, np.searchsorted(edges, grid)]
    )
    return np.stack([watched, watched / thinness.clip(1e-300)])


def _replicates(hazard: np.ndarray, size: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """(replicate, time): estimates from new events among those at risk, under hazards by (bin, draw)."""
    hazard = np.tile(hazard.T, (-(-_REPLICATES // hazard.shape[1]), 1)).clip(1e-12, 30)
    # So many trials give a bin's share of survivors Greenwood's variance.
    trials = np.rint(size * np.expm1(hazard) / hazard).clip(1, 1e15).astype(np.int64)
    shares = random.binomial(trials, np.exp(-hazard)) / trials
    return np.pad(np.cumprod(shares, axis=1), ((0, 0), (1, 0)), constant_values=1)


def residuals(of: Assessment, subjects: np.ndarray) -> pd.DataFrame:
    """A row for each spell: a subject's time up to an event, or up to its exit."""
    roster, study, found = of.roster, of.roster.study, of.residuals(subjects)
    rows, owner = roster.rows_of(subjects)
    last = np.flatnonzero(study.event[rows] | (np.diff(owner, append=-1) != 0))
    cox_snell = np.add.reduceat(found.expected, np.r_[0, last[:-1] + 1])
    event = (study.event[rows] * found.share)[last]
    columns = {"cox_snell": cox_snell, "event": event, "martingale": event - cox_snell}
    if study.left is not None:
        earlier = cox_snell - found.expected[last]
        columns |= {"left": earlier + found.lower[last], "right": earlier + found.upper[last]}
    spells = subjects[owner[last]]
    return pd.DataFrame(columns | {"weight": roster.weight[spells], "row": rows[last]}, roster.index(spells))


def residual_hazard(table: pd.DataFrame) -> pd.DataFrame:
    """Minus the log of the product-limit estimate from `residuals`, up to where that reaches 0."""
    left, right = (table.get(end, table["cox_snell"]).to_numpy() for end in ("left", "right"))
    spans = Spans(np.zeros(len(table)), left, right, table["event"].to_numpy(), table["weight"].to_numpy())
    curve = product_limit(spans.select(right > 0))
    ends = curve.ends[
        np.unique(np.linspace(0, len(curve.ends) - 1, min(_CURVE_POINTS, len(curve.ends))).astype(int))
    ]
    survival = curve.survival(ends)
    found = pd.DataFrame(
        {
            "residual": ends,
            "cumulative_hazard": -np.log(survival.clip(1e-300)),
            "at_risk": spans._replace(left=right).at_risk(ends),
        }
    )
    return found[survival > 1e-9]
