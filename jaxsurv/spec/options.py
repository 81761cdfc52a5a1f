"""The options of a fit, checked in one place for Python, configs and the command line."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from jaxsurv.errors import InputError, nearest

# NumPy's scalars are welcome where a number is asked for; text and booleans are not.
_plain = BeforeValidator(lambda value: value.item() if getattr(value, "ndim", None) == 0 else value)
Whole = Annotated[int, Field(strict=True), _plain]
Real = Annotated[float, Field(strict=True, allow_inf_nan=False), _plain]


class Checked(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def check(cls, values: dict[str, Any], where: str = "") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # An unknown key is reported first, since it is the likely cause of a missing one.
            first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
            raise InputError(where + cls._explain(first)) from None

    @classmethod
    def _keys(cls, prefix: str = "") -> list[str]:
        keys = []
        for name, field in cls.model_fields.items():
            inner = field.annotation
            is_table = isinstance(inner, type) and issubclass(inner, Checked)
            keys += [prefix + name, *(inner._keys(f"{prefix}{name}.") if is_table else ())]  # type: ignore[union-attr]
        return keys

    @classmethod
    def _explain(cls, problem: Any) -> str:
        keys, parts = cls._keys(), [str(part) for part in problem["loc"]]
        name = ".".join(parts)
        if problem["type"] == "extra_forbidden":
            elsewhere = [key for key in keys if key.rpartition(".")[2] == parts[-1]]
            return f"There is no option `{name}`.{nearest(elsewhere[0] if elsewhere else name, keys)}"
        name = max((key for key in keys if f"{name}.".startswith(f"{key}.")), key=len, default=name)
        if problem["type"] == "missing":
            return f"`{name}` is missing."
        if problem["type"] == "value_error":
            return str(problem["ctx"]["error"])
        return (
            f"`{name}` cannot be {problem['input']!r:.60}: {problem['msg'][0].lower()}{problem['msg'][1:]}."
        )


class FitOptions(Checked):
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] | None = None
    sampler: str = "hmc"
    chains: Annotated[Whole, Field(ge=1, le=16_384)] | None = None
    ess: Annotated[Real, Field(ge=1, le=1e7)] = 400
    draws: Annotated[Whole, Field(ge=1, le=1_000_000)] | None = None
    checkpoint: Path | None = None
