"""The terms of a formula that are not columns of the design: frailties, fields, areas, strata and offsets."""

from dataclasses import replace
from typing import Any

from jaxsurv.errors import InputError, nearest, quoted
from jaxsurv.spec.expression import Expression, ExpressionParser
from jaxsurv.spec.kernels import Kernel
from jaxsurv.spec.terms import FieldTerm, GroupTerm

SPECIALS = ("bym2", "frailty", "gp", "icar", "offset", "strata")
MAX_RANDOM_TERMS = 20


class SpecialsParser(ExpressionParser):
    """Collects the special terms as it meets them."""

    frailty = False
    fields: tuple[FieldTerm, ...] = ()
    groups: tuple[GroupTerm, ...] = ()
    strata: tuple[Expression, ...] = ()
    offsets: tuple[Expression, ...] = ()

    def special(self) -> None:
        """Read the special term that starts here."""
        function = self.token.text
        self.open_call()
        if function == "gp":
            self._field()
        elif function == "strata":
            self._strata()
        elif function == "offset":
            self.offsets = tuple(dict.fromkeys([*self.offsets, self.expression()]))
            self.expect(")")
        elif function == "frailty" and self.accept(")"):
            self.frailty = True
        else:
            self._group(function)
        if self.token.text in (":", "*"):
            raise InputError(f"`{function}()` is a term of its own, and cannot be in an interaction.")
        if len(self.fields) + len(self.groups) > MAX_RANDOM_TERMS:
            raise InputError(f"The formula has more than {MAX_RANDOM_TERMS} fields and shared frailties.")

    def _strata(self) -> None:
        found = [self.expression()]
        while self.accept(","):
            found.append(self.expression())
        self.expect(")")
        self.strata = tuple(dict.fromkeys([*self.strata, *found]))

    def _group(self, kind: Any) -> None:
        column = self.column().name
        if kind == "icar":
            scale = _flag(self.options(kind, ("scale",)), "scale", kind, default=True)
        else:
            scale = True
            self.expect(
                ")", f"`{kind}()` takes one column. For nested groups, give each its own label and term."
            )
        term = GroupTerm(kind, column, scale)
        terms = list(dict.fromkeys([*(replace(other, beside_areal=False) for other in self.groups), term]))
        kinds = [other.kind for other in terms if other.column == column]
        if len(kinds) > 1 and ("bym2" in kinds or kinds.count("icar") > 1):
            raise InputError(
                f"`{column}` is in both `{kinds[0]}()` and `{kinds[-1]}()`. Keep one: "
                "`bym2()` is `icar()` and `frailty()` together."
            )
        areal = {other.column for other in terms if other.areal}
        self.groups = tuple(replace(t, beside_areal=not t.areal and t.column in areal) for t in terms)

    def _field(self) -> None:
        coordinates = [self.column().name]
        while self.token.text == "," and self.tokens[self.position + 2].text != "=":
            self.advance()
            coordinates.append(self.column().name)
        if len(coordinates) > 3 or len(set(coordinates)) < len(coordinates):
            raise InputError(f"`gp()` takes one to three different columns, not {quoted(coordinates)}.")
        options = self.options("gp", ("kernel", "power", "lonlat", "by"))
        kernel = Kernel.checked(options.get("kernel", Kernel.name), options.get("power"))
        field = FieldTerm(tuple(coordinates), kernel, _flag(options, "lonlat", "gp"), options.get("by"))
        if field.lonlat and len(coordinates) != 2:
            raise InputError("With `lonlat=True`, `gp()` takes two columns: longitude, then latitude.")
        for other in self.fields:
            if other.multiplier == field.multiplier:
                which = f"with `by={field.by}`" if field.by else "without `by`"
                raise InputError(f"The formula has two `gp()` terms {which}. Keep one.")
            if (other.coordinates, other.lonlat) != (field.coordinates, field.lonlat):
                raise InputError("Every `gp()` in a formula must have the same coordinates and `lonlat`.")
        self.fields = (*self.fields, field) if field.by else (field, *self.fields)

    def open_call(self) -> None:
        self.advance()
        self.expect("(")

    def options(self, function: str, valid: tuple[str, ...]) -> dict[str, Any]:
        """The `, name=value` pairs that end a call. Each value is a constant, but `by` is an expression."""
        options: dict[str, Any] = {}
        while self.accept(","):
            name = self.token.text
            if self.token.kind != "name" or self.following.text != "=":
                self.unexpected(f"an option such as `{valid[0]}=`")
            if name not in valid:
                raise InputError(f"`{function}()` has no option `{name}`.{nearest(name, valid)}")
            if name in options:
                raise InputError(f"`{function}()` is given `{name}` twice. Keep one.")
            self.position += 2
            if not self.accept("None"):
                options[name] = self.expression() if name == "by" else self.constant().value
        self.expect(")")
        return options


def _flag(options: dict[str, Any], name: str, function: str, default: bool = False) -> bool:
    if (value := options.get(name, default)) not in (0, 1):
        raise InputError(f"`{name}` in `{function}()` must be True or False, not {value!r:.80}.")
    return bool(value)
