"""What each design and term costs, and whether it recovers the truth: python -m benchmarks.designs

Every study has about as many rows and a field, and adds one design or term to the right-censored model.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxsurv as js
from benchmarks import studies
from benchmarks.harness import Row, fit_row, in_fresh_process, publish

REFERENCE = "right-censored"
MOST_RATIO = 2  # of a design's time to the reference's
MOST_ERROR = 4  # in posterior sds
# An areal term takes the field's place. Weights need subjects that agree, and so times that are grouped.
DESIGNS = {
    REFERENCE: ("field",),
    **{name: ("field", name) for name in ("entry", "changing", "recurrent", "interval", "grouped")},
    "weights": ("field", "grouped", "weights"),
    **{name: ("field", name) for name in ("background", "strata", "offset", "spline", "shared")},
    "icar": ("icar",),
    "bym2": ("bym2",),
    "lonlat": ("field", "lonlat"),
    "by": ("field", "by"),
}
ROWS_EACH = {"changing": 2.2, "recurrent": studies.SPELLS}  # about, for each subject
TRUTH = {
    "baseline": 0.0,
    "baseline.walk_sd": 0.8,
    "a": 0.4,
    "a.walk_sd": 0.3,
    "b": -0.3,
    "dose": 0.25,
    **{f"bs(age)[{k + 1}]": value for k, value in enumerate([-0.4, 0.3, 0.1, 0.6])},
    "frailty.sd": 0.5,
    "hospital.sd": 0.3,
    "region.sd": 0.4,
    "region.mixing": 0.7,
    "gp.sd": 0.4,
    "gp.range": 0.15,
    "b.gp.sd": 0.25,
    "b.gp.range": 0.25,
}


def _recovered(shape: studies.Shape, seed: int, graph: pd.DataFrame | None = None) -> Row:
    """The fit has the default priors. Errors are in posterior sds."""
    width = studies.REGION_KM if "lonlat" in shape.features else 1
    values = {name: value * (width if name.endswith("range") else 1) for name, value in TRUTH.items()}
    study = studies.simulate(shape, values.__getitem__, np.random.default_rng(seed), graph)
    start = time.perf_counter()
    fit = js.Model(**study.problem).fit(seed=seed, progress=False)
    row, errors, covered = fit_row(fit, time.perf_counter() - start), {}, []
    for name, true in study.truth.items():
        draws = fit.draws.pooled(name)
        if draws.ndim > 1:
            lower, upper = np.quantile(draws, [0.025, 0.975], axis=0)
            covered += list((lower <= true) & (true <= upper))
        else:
            errors[name] = (draws.mean() - true) / draws.std()
    worst = max(errors, key=lambda name: abs(errors[name]))
    recovery = {"paths covered": np.mean(covered), "worst z": errors[worst], "for": worst, "z": errors}
    return {"rows": len(study.problem["data"])} | row | recovery


def design(name: str, n: int, seed: int, frailty: bool) -> Row:
    features = (*DESIGNS[name], *["frailty"] * frailty)
    sites = min(n // 5, 1000)
    return _recovered(
        studies.Shape(
            features, round(n / ROWS_EACH.get(name, 1)), 20, sites, hospitals=n // 25, regions=sites
        ),
        seed,
    )


def counties(folder: str, n: int, seed: int) -> Row:
    labels = pd.Index(pd.read_csv(Path(folder, "us_counties_nodes.csv"), dtype=str)["fips"])
    edges = pd.read_csv(Path(folder, "us_counties_edges.csv"), dtype=str)
    adjacency = np.zeros((len(labels), len(labels)), np.int8)
    adjacency[labels.get_indexer(edges["from"]), labels.get_indexer(edges["to"])] = 1
    graph = pd.DataFrame(adjacency | adjacency.T, labels, labels)
    return _recovered(studies.Shape(("bym2",), n, 20), seed, graph)


def _passes(row: dict[str, Any]) -> bool:
    return row["converged"] and abs(row["worst z"]) < MOST_ERROR and row.get("ratio", 0) <= MOST_RATIO


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    others = [name for name in DESIGNS if name != REFERENCE]
    parser.add_argument("--only", nargs="*", choices=others, default=others, help="none skips the designs")
    parser.add_argument("--n", type=float, default=5000, help="rows in each study")
    parser.add_argument("--frailty", action="store_true", help="add frailty() to every study")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--counties", type=Path, help="the folder of us_counties_{nodes,edges}.csv")
    parser.add_argument("--county-n", type=float, default=5e5, help="subjects in the counties")
    options, rows = parser.parse_args(), {}
    for name in [REFERENCE, *options.only] if options.only else []:
        row = in_fresh_process(
            design, name=name, n=int(options.n), seed=options.seed, frailty=options.frailty
        )
        rows[name] = {"ratio": row["process s"] / rows.get(REFERENCE, row)["process s"]} | row
    if options.counties:
        folder, n = str(options.counties.resolve()), int(options.county_n)
        rows["counties"] = in_fresh_process(counties, folder=folder, n=n, seed=options.seed)
    publish("designs", rows)
    sys.exit(not all(map(_passes, rows.values())))


if __name__ == "__main__":
    main()
