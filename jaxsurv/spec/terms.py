"""The parts of a parsed formula, as plain data."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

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
class IntervalCensored:
    """`Interval(left, right)`."""

    left: Expression
    right: Expression

    @property
    def uses(self) -> list[tuple[str, Role]]:
        return [*uses(self.left), *uses(self.right)]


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
    """`gp(x, y, kernel=..., power=..., lonlat=..., by=...)`."""

    coordinates: tuple[str, ...]
    kernel: Kernel
    lonlat: bool = False
    multiplier: Expression | None = None

    @property
    def by(self) -> str | None:
        """The covariate whose effect varies in space."""
        return self.multiplier.text if self.multiplier else None

    @property
    def name(self) -> str:
        return f"{self.by}.gp" if self.by else "gp"


@dataclass(frozen=True)
class GroupTerm:
    """`frailty(g)`, `icar(g, scale=...)` or `bym2(g)`."""

    kind: Literal["frailty", "icar", "bym2"]
    column: str
    scale: bool = True
    beside_areal: bool = False  # an areal term on the same column has taken its name

    @property
    def areal(self) -> bool:
        return self.kind != "frailty"

    @property
    def name(self) -> str:
        return f"{self.column}.frailty" if self.beside_areal else self.column


@dataclass(frozen=True)
class Formula:
    text: str
    outcome: RightCensored | IntervalCensored
    effects: tuple[Effect, ...]
    frailty: bool
    fields: tuple[FieldTerm, ...] = ()  # the one without `by` comes first; all share their coordinates
    groups: tuple[GroupTerm, ...] = ()
    strata: tuple[Expression, ...] = ()  # crossed
    offsets: tuple[Expression, ...] = ()

    @property
    def field(self) -> FieldTerm | None:
        return self.fields[0] if self.fields else None

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(variable for effect in self.effects for variable in effect.variables))

    @property
    def roles(self) -> dict[str, Role]:
        """Each data column needed, in order of appearance, with how it is used."""
        found = self.outcome.uses + [use for variable in self.variables for use in variable_uses(variable)]
        return merge_roles(found + self.special_uses)

    @property
    def special_uses(self) -> list[tuple[str, Role]]:
        """The columns of the terms that are not in the design matrix."""
        found: list[tuple[str, Role]] = []
        for field in self.fields:
            found += [(name, "number") for name in field.coordinates]
            found += uses(field.multiplier) if field.multiplier else ()
        found += [(term.column, "key") for term in self.groups]
        found += [use for expression in self.strata for use in uses(expression, "key")]
        return found + [use for expression in self.offsets for use in uses(expression)]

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
