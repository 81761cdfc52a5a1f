"""The report's tables. None has a row for a subject, or grows with the data."""

from collections.abc import Sequence
from importlib.metadata import version
from platform import python_version
from typing import Any

import numpy as np
import pandas as pd

from jaxsurv.results.figures.marks import number, short
from jaxsurv.results.report.blocks import MOST_TABLE_ROWS, Table
from jaxsurv.results.report.words import meaning, prior_rows
from jaxsurv.results.tables import column_name, summarise

INTERVAL = "95% interval"
FEWEST_NAMED = 5  # subjects in a group whose label is shown: a smaller group may be one person
_MOST_LEVELS = 8


def estimate(mean: float, lower: float, upper: float) -> tuple[str, str]:
    """To two digits of half the interval's width, so that all three end in the same place."""
    width, largest = upper - lower, max(abs(mean), abs(lower), abs(upper))
    if not (1e-5 < width < np.inf and largest < 1e7):
        return number(mean), f"{number(lower)} to {number(upper)}"
    scale = width / 2 if lower <= 0 else min(width / 2, max(mean, lower))  # a skewed sd keeps its digits
    decimals = max(0, 1 - int(np.floor(np.log10(scale))))
    texts = [f"{value:z,.{decimals}f}" for value in (mean, lower, upper)]
    return texts[0], f"{texts[1]} to {texts[2]}"


def estimates(table: pd.DataFrame) -> list[tuple[str, str]]:
    return [estimate(*row) for row in table[["mean", "lower", "upper"]].to_numpy()]


def covariates(study: Any) -> Table:
    names = list(study.coding.roles)[:MOST_TABLE_ROWS]
    field = study.coding.formula.field
    hidden = [*(field.coordinates if field else ()), *(term.column for term in study.coding.formula.groups)]
    rows = [
        (short(name, 60), _described(study.frame[name], study.share)) for name in names if name not in hidden
    ]
    caption = "The covariates: the mean and sd, or each value's share."
    return Table.of(caption, ["Column", "Summary"], rows, words=2)


def _described(column: pd.Series, share: np.ndarray) -> str:
    if column.dtype != "category" and column.nunique() > 2:
        values = column.to_numpy(float)
        mean = np.average(values, weights=share)
        sd = np.sqrt(np.average((values - mean) ** 2, weights=share))
        digits = 3 + int(np.log10(max(abs(mean) / sd, 1)))
        return f"mean {number(mean, digits)}, sd {number(sd)}"
    shares = pd.Series(share).groupby(column, observed=True).sum() / share.sum()
    if len(shares) > _MOST_LEVELS:
        return f"{len(shares):,} levels"
    return ", ".join(f"{short(level)}: {part:.1%}" for level, part in shares.items())


def priors(definition: Any) -> Table:
    caption = "The priors, in the data's units."
    return Table.of(caption, ["Name", "Meaning", "Prior", INTERVAL], prior_rows(definition), words=3)


def ratios(fit: Any, names: Sequence[str], what: str) -> Table:
    """Constant effects as a paper quotes them."""
    names = names[:MOST_TABLE_ROWS]
    logs = summarise(np.column_stack([fit.draws.pooled(name) for name in names]))
    found = estimates(np.exp(logs.clip(-700, 700)))
    rows = [(name, *each) for name, each in zip(names, found, strict=True)]
    return Table.of(f"The same as a {what}: the exponential of each.", ["Name", "Ratio", INTERVAL], rows)


def parameters(fit: Any, names: Sequence[str], caption: str, explained: bool = False) -> Table:
    """Scalar parameters, with their diagnostics."""
    shapes, rows = fit.definition.shapes, []
    starts = dict(
        zip(shapes, np.cumsum([0, *(np.prod(shape, dtype=int) for shape in shapes.values())]), strict=False)
    )
    for name in names[:MOST_TABLE_ROWS]:
        summary = summarise(fit.draws.pooled(name)[:, None])
        bulk, tail, r_hat = fit.draws.diagnostics[:, starts[name]]
        about = [meaning(name, fit.definition)] * explained
        rows.append([name, *about, *estimates(summary)[0], f"{min(bulk, tail):,.0f}", f"{r_hat:.3f}"])
    header = ["Parameter", *["Meaning"] * explained, "Mean", INTERVAL, "ESS", "R-hat"]
    return Table.of(caption, header, rows, 1 + explained, total=len(names))


def variation(table: pd.DataFrame) -> Table:
    changes = table.drop(columns=["mean", "lower", "upper"]).rename(
        columns={"change": "mean", "change_lower": "lower", "change_upper": "upper"}
    )
    rows = [
        [name, *largest, *change]
        for name, largest, change in zip(table["effect"], estimates(table), estimates(changes), strict=True)
    ]
    caption = (
        "Does each effect vary? The change in its log hazard ratio per unit: from its lowest to its highest, "
        "and from the first interval to the last."
    )
    return Table.of(caption, ["Effect", "Largest change", INTERVAL, "First to last", INTERVAL], rows)


def groups(table: pd.DataFrame, column: str) -> Table:
    """`table` is of the groups that may be named."""
    ranked = table.sort_values("mean", ascending=False)
    shown = ranked if len(ranked) <= 30 else pd.concat([ranked[:10], ranked[-10:]])
    rows = [
        [short(level, 60), *found, f"{chance:.2f}"]
        for level, found, chance in zip(
            shown[column_name(column)], estimates(shown), shown["exceedance"], strict=True
        )
    ]
    which = "each" if len(shown) == len(ranked) else f"the ten highest and ten lowest of {len(ranked):,}, by"
    caption = (
        f"The log hazard ratio of {which} {column}. Groups of under {FEWEST_NAMED} subjects are left out."
    )
    return Table.of(caption, [column, "Mean", INTERVAL, "Probability above 0"], rows)


def score(loo: Any) -> Table:
    row = [f"{loo.elpd:,.1f}", f"{loo.se:,.1f}", f"{loo.p:,.1f}", f"{loo.high_k:,}"]
    caption = f"Leave-one-subject-out prediction, from {loo.draws:,} draws. A larger elpd is better."
    return Table.of(
        caption, ["elpd", "Its standard error", "Effective parameters", "High Pareto k"], [row], 4
    )


def versions(fit: Any) -> Table:
    page = {name: version(name) for name in ("jaxsurv", "numpy", "matplotlib")} | {"python": python_version()}
    used = fit.sampling.versions
    rows = [(name, used.get(name, ""), page.get(name, "")) for name in {**used, **page}]
    return Table.of("The software that was used.", ["Package", "For the fit", "For this page"], rows, words=3)
