"""What was read, in words."""

import numpy as np

from jaxsurv.data.geometry import Sites
from jaxsurv.data.study import Study
from jaxsurv.errors import listing
from jaxsurv.spec.terms import GroupTerm

_ROUNDED = {0: "were rounded up to", 0.5: "are midpoints of", 1: "were rounded down to"}


def describe_study(study: Study, sites: Sites | None) -> list[str]:
    lines = [_counts(study, sites), *_windows(study)]
    if study.stratum:
        lines.append(
            f"{_count(len(study.stratum.levels), 'stratum', 'strata')}: {listing(study.stratum.levels)}"
        )
    lines += [_groups(study, term) for term in study.coding.formula.groups]
    if study.background is not None:
        expected = _count(round(study.total(study.background * study.exposure)), "event")
        lines.append(
            f"The hazard is in excess of the population's, `{study.columns.background}`, "
            f"which would alone give about {expected}"
        )
    return lines


def _count(number: float, noun: str, plural: str = "") -> str:
    return f"{number:,.{0 if number % 1 == 0 else 2}f} {noun if number == 1 else plural or noun + 's'}"


def _counts(study: Study, sites: Sites | None) -> str:
    rows, at_risk, parts = len(study.time), study.total(study.exposure), []
    if study.start is not None or study.subject is not None or study.weight is not None:
        parts.append(_count(rows, "row"))
    if study.start is None or study.subject is not None:  # otherwise a subject may have any number of rows
        parts.append(_count(round(study.share.sum(), 4), "subject"))
    parts += [
        _count(study.total(study.event), "event"),
        f"{at_risk:,{'.0f' if 1e5 < at_risk < 1e15 else '.6g'}} time at risk",
    ]
    if sites:
        remote = f" ({sites.remote.sum():,} far from the rest)" if sites.remote.any() else ""
        parts.append(_count(len(sites), "site") + " on the sphere" * sites.spherical + remote)
    dropped = {"missing values": study.dropped, "a weight of 0": study.weightless}
    return ", ".join(parts) + "".join(f"; {n:,} dropped for {cause}" for cause, n in dropped.items() if n)


def _windows(study: Study) -> list[str]:
    if study.lattice:
        return [
            f"Ties are grouped: times {_ROUNDED[study.lattice.shift]} units of {study.lattice.unit:.4g}, and "
            'events are censored within their unit (`ties="exact"` turns this off)'
        ]
    if study.left is None:
        return []
    windowed = study.left < study.time
    kinds = {
        "exact": study.event & ~windowed,
        "left-censored": windowed & (study.left == 0),
        "interval-censored": windowed & (study.left > 0),
        "right-censored": ~study.event,
    }
    return [", ".join(_count(study.total(rows), kind, kind) for kind, rows in kinds.items() if rows.any())]


def _groups(study: Study, term: GroupTerm) -> str:
    groups, title = study.groups[term.name], f"{term.kind}({term.column})"
    sizes = np.bincount(groups.codes, minlength=len(groups.levels))
    if study.graph is None or not term.areal:
        least = f"{sizes.min():,} to " if sizes.min() < sizes.max() else ""
        return f"{title}: {_count(len(sizes), 'group')} of {least}{_count(sizes.max(), 'row')}"

    def named(regions: np.ndarray, noun: str) -> str:
        names = listing([groups.levels[k] for k in np.flatnonzero(regions)], 3)
        return _count(regions.sum(), noun) + (f" ({names})" if names else "")

    graph = study.graph
    parts = [
        _count(len(sizes), "region"),
        _count(len(graph.edges), "edge"),
        _count(graph.components.max() + 1, "component"),
    ]
    parts += [named(graph.degrees == 0, "island"), named(sizes == 0, "empty region")]
    return f"{title}: {', '.join(parts)}"
