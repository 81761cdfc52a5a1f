"""The parts of a parsed formula, as plain data."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from jaxsurv.spec.expression import Expression, Role, Value, uses
from jaxsurv.spec.kernels import Kernel


@dataclass(frozen=True)
class RightCensored:
    """`Surv(time, status)`, or `Surv(start, time, status)`."""

    time: Expression
    status: Expression
    start: Expression | None = None

    @property
    def uses(self) -> list[tuple[str, Role]]:
        return [*(uses(self.start) if self.start else ()), *uses(self.time), *uses(self.status, "code")]


@dataclass(frozen=True)
class Plain:
    """A column or a transform: one design column if it holds numbers, a factor if it holds text."""

    expression: Expression


@dataclass(frozen=True)
class Factor:
    """`C(x, ref=...)`."""

    expression: Expression
    reference: Value | None = None


@dataclass(frozen=True)
class Spline:
    """`bs(x, df=..., degree=...)`."""

    expression: Expression
    df: int
    degree: int


Variable = Plain | Factor | Spline


@dataclass(frozen=True)
class Effect:
    """A variable or an interaction, whose coefficients are constant or follow a random walk."""

    variables: tuple[Variable, ...]
    varying: bool = False


@dataclass(frozen=True)
class FieldTerm:
    """`gp(x, y, kernel=..., power=...)`."""

    coordinates: tuple[str, ...]
    kernel: Kernel


@dataclass(frozen=True)
class Formula:
    text: str
    outcome: RightCensored
    effects: tuple[Effect, ...]
    frailty: bool
    field: FieldTerm | None

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(variable for effect in self.effects for variable in effect.variables))

    @property
    def roles(self) -> dict[str, Role]:
        """Each data column needed, in order of appearance, with how it is used."""
        found = self.outcome.uses + [use for variable in self.variables for use in variable_uses(variable)]
        found += [(name, "number") for name in (self.field.coordinates if self.field else ())]
        return merge_roles(found)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.roles)


def variable_uses(variable: Variable) -> list[tuple[str, Role]]:
    alone: dict[type, Role] = {Plain: "any", Factor: "label", Spline: "number"}
    return list(uses(variable.expression, alone[type(variable)]))


def merge_roles(found: Iterable[tuple[str, Role]]) -> dict[str, Role]:
    """The strictest role of each column."""
    roles: dict[str, Role] = {}
    for name, role in found:
        roles[name] = min(role, roles.get(name, role), key=get_args(Role).index)
    return roles
