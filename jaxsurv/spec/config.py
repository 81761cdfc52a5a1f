"""TOML configs for the command line. They hold data only: nothing in one is executed."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from jaxsurv.errors import InputError, check_choice
from jaxsurv.spec.options import Checked, FitOptions, Real, Whole

_LARGEST_CONFIG = 1 << 20  # bytes
_GRAPH_KEYS = ("graph", "graph_label", "graph_regions")
_OWN_OPTIONS = {
    "dynamic": (
        "intervals",
        "clock",
        "evolution",
        "variants",
        "id",
        "weights",
        "background",
        "ties",
        *_GRAPH_KEYS,
    ),
    "beta_process": ("link", "kappa", "concentration", "prior_hazard", "centre", "intercept"),
}


def _flatten(table: Any) -> Any:
    """TOML reads an unquoted key such as gp.sd as a table within a table."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        inner = _flatten(value)
        flat |= {f"{key}.{k}": v for k, v in inner.items()} if isinstance(value, dict) else {key: value}
    return flat


class FitConfig(Checked):
    formula: str
    data: Path | None = None
    dataset: str | None = None
    model: str = "dynamic"
    intervals: Whole | list[Real] = 20
    clock: str = "events"
    evolution: str = "independent"
    graph: Path | None = None
    graph_label: str | None = None  # these two are `read_graph`'s `label` and `regions`
    graph_regions: Path | None = None
    id: str | None = None
    weights: str | None = None
    background: str | None = None
    ties: str = "auto"
    link: str = "logistic"
    kappa: Real | None = None
    concentration: Real | str = 1.0
    prior_hazard: Real | str | dict[str, list[Real]] | None = None
    centre: StrictBool | dict[str, Real] = True
    intercept: StrictBool = False
    missing: str = "error"
    encoding: str | None = None
    priors: Annotated[dict[str, str], BeforeValidator(_flatten)] = Field(default_factory=dict)
    fit: FitOptions = FitOptions()
    variants: dict[str, str] = {}  # named formulas, which a batch fits in place of `formula`

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.data is None) == (self.dataset is None):
            raise ValueError("Give either `data`, the path of a table, or `dataset`, an example's name.")
        if self.graph is None and (self.graph_label or self.graph_regions):
            raise ValueError("`graph_label` and `graph_regions` describe a `graph`, and there is none.")
        return self

    @model_validator(mode="after")
    def _one_family(self) -> Self:
        check_choice("model", self.model, tuple(_OWN_OPTIONS))
        for family, options in _OWN_OPTIONS.items():
            for option in self.model_fields_set.intersection(options) if family != self.model else ():
                raise ValueError(
                    f'`{option}` is an option of `model = "{family}"`, and the model is "{self.model}". '
                    "Remove it, or change `model`."
                )
        return self

    @property
    def model_options(self) -> dict[str, Any]:
        """The model's keyword arguments that were set."""
        others = {"formula", "data", "dataset", "fit", "model", "variants", *_GRAPH_KEYS[1:]}
        return self.model_dump(exclude=others, exclude_unset=True)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _LARGEST_CONFIG:
            raise InputError(f"{path} is larger than a config may be ({_LARGEST_CONFIG:,} bytes).")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
