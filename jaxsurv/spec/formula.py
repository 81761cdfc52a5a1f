"""From the text of a formula to its outcome and terms. The text is parsed, never executed."""

from collections.abc import Iterable
from dataclasses import replace

from jaxsurv.errors import InputError, nearest, quoted
from jaxsurv.spec.expression import FUNCTIONS, Column, Expression, Value, uses
from jaxsurv.spec.specials import SPECIALS, SpecialsParser
from jaxsurv.spec.terms import (
    Effect,
    Factor,
    FieldTerm,
    Formula,
    IntervalCensored,
    Plain,
    RightCensored,
    Spline,
    Variable,
)

__all__ = ["FieldTerm", "Formula", "parse_formula"]

MAX_LENGTH = 50_000
MAX_TERMS = 1_000
MAX_ORDER = 8
MAX_SPLINE_DF = 100
MAX_SPLINE_DEGREE = 5

_EXAMPLE = "Write it as `Surv(time, status) ~ age + sex`."
_OTHER_SPELLINGS = {"factor": "C", "as.factor": "C", "tt": "tv", "s": "bs", "ns": "bs", "pspline": "bs"}
_OTHER_SPELLINGS |= {"besag": "icar", "car": "icar", "mrf": "icar", "bym": "bym2", "strat": "strata"}

# Keyed by the set of variables, so that a:b is b:a. The empty set is the intercept.
Effects = dict[frozenset[Variable], Effect]


def parse_formula(text: str) -> Formula:
    """Parse a formula such as `Surv(time, status) ~ tv(age) + sex + frailty() + gp(x, y)`."""
    if not isinstance(text, str):
        raise InputError(f"The formula must be text, not {type(text).__name__}. {_EXAMPLE}")
    if len(text) > MAX_LENGTH:
        raise InputError(f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    formula = _FormulaParser(text).formula()
    _refuse_outcome_as_covariate(formula)
    return formula


def _holds(variables: list[Variable], expression: Expression) -> bool:
    """Whether one of the variables is `expression`, or a factor of the only column that it uses."""
    (name, role), *others = dict(uses(expression)).items() or [("", "number")]
    return any(
        variable.expression == expression
        or (
            not others
            and variable.expression == Column(name)
            and (role == "text" or isinstance(variable, Factor))
        )
        for variable in variables
    )


class _FormulaParser(SpecialsParser):
    def formula(self) -> Formula:
        outcome = self._outcome()
        self.expect("~", _EXAMPLE)
        effects = self._sum()
        if self.token.kind != "end":
            self.unexpected("`+`", "Put arithmetic inside `I()`, and a name with spaces in backticks.")
        kept = [effect for effect in effects.values() if effect.variables]
        alone = [effect.variables[0] for effect in kept if len(effect.variables) == 1]
        alone += map(Factor, self.strata)
        # A field has mean zero, so the effect that it varies needs a level of its own.
        multipliers = [field.multiplier for field in self.fields if field.multiplier]
        kept += [Effect((Plain(multiplier),)) for multiplier in multipliers if not _holds(alone, multiplier)]
        specials = self.fields, self.groups, self.strata, self.offsets
        return Formula(self.text, outcome, tuple(kept), self.frailty, *specials)

    def _outcome(self) -> RightCensored | IntervalCensored:
        if self.called == "Interval":
            example = "Write it as `Interval(left, right) ~ age + sex`."
            self.open_call()
            left = self.expression()
            self.expect(",", example)
            right = self.expression()
            self.expect(")", example)
            return IntervalCensored(left, right)
        self.expect("Surv", _EXAMPLE)
        self.expect("(", _EXAMPLE)
        first = self.expression()
        self.expect(",", _EXAMPLE)
        second = self.expression()
        if self.accept(","):
            if self.token.text == "type":
                raise InputError(
                    "`Surv()` has no `type`. For interval censoring write `Interval(left, right)`."
                )
            outcome = RightCensored(second, self.expression(), start=first)
        else:
            outcome = RightCensored(first, second)
        self.expect(")")
        return outcome

    def _sum(self) -> Effects:
        effects: Effects = {}
        with self.nested():
            while True:
                if self.accept("-"):
                    self._remove(effects)
                elif self.depth == 1 and self.called in SPECIALS:
                    self.special()
                else:
                    _include(effects, self._product().values())
                if not self.accept("+") and self.token.text != "-":
                    return effects

    def _remove(self, effects: Effects) -> None:
        start, removed = self.token, self._product()
        if frozenset() in removed:
            raise _intercept_error()
        if not removed.keys() & effects.keys():
            raise InputError(
                f"The formula removes `{self.source(start)}`, which is not among the terms before it. "
                "For a difference write `I(a - b)`; put a name that has a hyphen in backticks."
            )
        for key in removed:
            effects.pop(key, None)

    def _product(self) -> Effects:
        effects = self._interaction()
        while self.accept("*"):
            right = self._interaction()
            _include(effects, [*right.values(), *_cross(effects, right).values()])
        return effects

    def _interaction(self) -> Effects:
        effects = self._power()
        while self.accept(":"):
            effects = _cross(effects, self._power())
        return effects

    def _power(self) -> Effects:
        start, base = self.token, self._term()
        if not self.accept("^", "**"):
            return base
        order = self.constant().value
        if len(base) == 1:
            raise InputError(f"For a power of a covariate, write `I({self.source(start)})`.")
        effects = dict(base)
        for _ in range(1, _whole(order, "The power of a sum of terms", 1, MAX_ORDER)):
            _include(effects, _cross(effects, base).values())
        return effects

    def _term(self) -> Effects:
        if self.token.text == "0":
            raise _intercept_error()
        if self.token.text == ".":
            raise InputError("`.` is not supported in a formula. Name each covariate.")
        if self.accept("1"):
            return {frozenset(): Effect(())}
        varying = self.called == "tv" and self.accept("tv")
        if self.accept("("):
            effects = self._sum()
            if self.token.text == "|":
                group = self.following.text or "g"
                raise InputError(
                    f"Write `(1 | {group})` as `frailty({group})`. There are no random slopes; "
                    f"`x * C({group})` gives a slope for each level."
                )
            self.expect(")", "Join terms with `+`, and put arithmetic inside `I()`.")
            return {
                key: replace(effect, varying=varying or effect.varying) for key, effect in effects.items()
            }
        variable = self._variable()
        return {frozenset([variable]): Effect((variable,))}

    def _variable(self) -> Variable:
        function = self.called
        if function is None:
            return Plain(self.column())
        if function in FUNCTIONS:
            return Plain(self.expression(single_call=True))
        if function not in ("C", "bs"):
            raise _function_error(function)
        self.open_call()
        expression = self.expression()
        if function == "C":
            options = self.options("C", ("ref", "reference"))
            return Factor(expression, options.get("ref", options.get("reference")))
        options = self.options("bs", ("df", "degree"))
        degree = _whole(options.get("degree", 3), "`degree` in `bs()`", 1, MAX_SPLINE_DEGREE)
        df = _whole(options.get("df", degree + 1), "`df` in `bs()`", degree, MAX_SPLINE_DF)
        return Spline(expression, df, degree)


def _include(effects: Effects, more: Iterable[Effect]) -> None:
    for effect in more:
        key = frozenset(effect.variables)
        if key not in effects or effect.varying:
            effects[key] = replace(effects.get(key, effect), varying=effect.varying)
        if len(effects) > MAX_TERMS:
            raise InputError(f"The formula expands to more than {MAX_TERMS:,} terms. Use fewer interactions.")
        if len(key) > MAX_ORDER:
            raise InputError(f"The formula has an interaction of more than {MAX_ORDER} variables. Use fewer.")


def _cross(left: Effects, right: Effects) -> Effects:
    if any(effect.varying for effect in (*left.values(), *right.values())):
        raise InputError("`tv()` goes round an interaction, not inside one: write `tv(a:b)` or `tv(a*b)`.")
    effects: Effects = {}
    products = (a.variables + b.variables for a in left.values() for b in right.values())
    _include(effects, (Effect(tuple(dict.fromkeys(variables))) for variables in products))
    return effects


def _whole(value: Value, subject: str, low: int, high: int) -> int:
    if value not in range(low, high + 1):
        raise InputError(f"{subject} must be a whole number from {low} to {high}.")
    return int(value)


def _intercept_error() -> InputError:
    return InputError("The intercept cannot be removed: it is the baseline hazard. Delete `- 1` or `0 +`.")


def _function_error(function: str) -> InputError:
    if function == "cluster":
        return InputError(
            "`cluster(g)` asks for robust standard errors, which a posterior does not have. Write "
            "`frailty(g)` for rows that share a frailty, or pass `id=` for the rows of one subject."
        )
    if function in SPECIALS:
        return InputError(f"`{function}()` is a term of its own: add it with `+`, outside any parentheses.")
    valid = ("C", "bs", "tv", *SPECIALS, *FUNCTIONS)
    hint = nearest(_OTHER_SPELLINGS.get(function, function.rpartition(".")[2]), valid)
    return InputError(f"A formula cannot call {quoted([function])}.{hint} It can call {quoted(valid, 20)}.")


def _refuse_outcome_as_covariate(formula: Formula) -> None:
    terms = [*(variable.expression for variable in formula.variables), *formula.strata, *formula.offsets]
    covariates = {name for term in terms for name, _ in uses(term)} | {term.column for term in formula.groups}
    outcome = formula.outcome
    parts = (
        (outcome.time, outcome.status)
        if isinstance(outcome, RightCensored)
        else (outcome.left, outcome.right)
    )
    for part in parts:
        # In Surv(exit - entry, status), entry is a fair covariate.
        columns = list(dict(uses(part)))
        if len(columns) == 1 and columns[0] in covariates:
            remedy = "For an effect that changes with time, write `tv(x)`."
            if any(columns[0] in dict(uses(offset)) for offset in formula.offsets):
                remedy = "The likelihood counts time at risk already, so remove the offset."
            raise InputError(f"`{columns[0]}` is in the outcome, so it cannot be a covariate too. {remedy}")
