"""TOML configs for the command line. They hold data only: nothing in one is executed."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from jaxsurv.errors import InputError
from jaxsurv.spec.options import Checked, FitOptions, Real, Whole

_LARGEST_CONFIG = 1 << 20  # bytes


def _flatten(table: Any) -> Any:
    """TOML reads an unquoted key such as gp.sd as a table within a table."""
    if not isinstance(table, dict):
        return table
    flat = {}
    for key, value in table.items():
        inner = _flatten(value)
        flat |= {f"{key}.{k}": v for k, v in inner.items()} if isinstance(value, dict) else {key: value}
    return flat


class FitConfig(Checked):
    formula: str
    data: Path | None = None
    dataset: str | None = None
    intervals: Whole | list[Real] = 20
    clock: str = "events"
    missing: str = "error"
    encoding: str | None = None
    priors: Annotated[dict[str, str], BeforeValidator(_flatten)] = {}
    fit: FitOptions = FitOptions()
    variants: dict[str, str] = {}  # named formulas, which a batch fits in place of `formula`

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.data is None) == (self.dataset is None):
            raise ValueError("Give either `data`, the path of a table, or `dataset`, an example's name.")
        return self

    @property
    def model_options(self) -> dict[str, Any]:
        return self.model_dump(exclude={"formula", "data", "dataset", "fit", "variants"})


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
