"""A config's `[variants]`: several formulas that a batch fits to the same rows and compares by DIC."""

from pathlib import Path
from typing import Any

import pandas as pd

import jaxsurv as js
from jaxsurv.cli import job
from jaxsurv.errors import nearest
from jaxsurv.spec.config import FitConfig
from jaxsurv.spec.formula import parse_formula


def variant_configs(path: Path, config: FitConfig) -> dict[str, FitConfig]:
    """A config for each variant, with those of the priors that its model has."""
    configs: dict[str, FitConfig] = {}
    known, outcomes = set[str](), set[tuple[bytes, ...]]()
    for name, formula in config.variants.items():
        bare = config.model_copy(update={"formula": formula, "priors": {}, "variants": {}})
        try:
            if not any(term.areal for term in parse_formula(formula).groups):
                bare = bare.model_copy(update={"graph": None})
            definition = job.build_model(bare, job.data_of(bare)).definition
        except js.InputError as error:
            raise js.InputError(f"{path}, variant `{name}`: {error}") from None
        known.update(names := definition.priors.names)
        study = definition.study
        parts = (study.time, study.event, study.start, study.left)
        outcomes.add(tuple(b"" if part is None else part.tobytes() for part in parts))
        if len(outcomes) > 1:
            raise js.InputError(
                f"{path}: the variant `{name}` has another outcome or other rows than the first, so DIC "
                "cannot compare them. Use one `Surv()`, and drop incomplete rows beforehand."
            )
        priors = {key: text for key, text in config.priors.items() if key in names}
        configs[name] = bare.model_copy(update={"priors": priors})
    for key in config.priors if configs else ():
        if key not in known:
            raise js.InputError(f"{path}: `priors` names `{key}`, which no variant has.{nearest(key, known)}")
    return configs


def criterion_columns(fit: Any) -> dict[str, Any]:
    criterion = fit.dic()
    numbers = {name: round(criterion[name], 1) for name in ("dic", "p_dic")}
    return numbers | {"likelihood": criterion["likelihood"].partition(":")[0]}


def with_differences(
    rows: list[dict[str, Any]], groups: list[str | None], columns: list[str]
) -> pd.DataFrame:
    """The batch's table. Variants add their DIC, and its distance from the best of their group."""
    if not any(groups):
        return pd.DataFrame(rows, columns=columns)
    table = pd.DataFrame(
        rows, columns=[*columns[:2], "dic", "delta_dic", "p_dic", "likelihood", *columns[2:]]
    )
    table["delta_dic"] = (table["dic"] - table["dic"].groupby(pd.Series(groups)).transform("min")).round(1)
    return table
