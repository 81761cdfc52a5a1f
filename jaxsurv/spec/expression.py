"""The arithmetic inside a formula's calls, parsed into plain trees. No text is ever executed."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NoReturn

from jaxsurv.errors import InputError, nearest, quoted

MAX_NESTING = 50
MAX_OPERATIONS = 100

FUNCTIONS = ("I", "abs", "cos", "exp", "log", "log10", "log1p", "log2", "sin", "sqrt")
EQUALITIES = ("==", "!=", "in")

# How a column is used decides how its text is read. The first role in this order wins.
#   number: must hold numbers.    text: compared with text.    label: inside C().
#   code: a bare status.          any: a bare term, numbers or a factor.
#   key: names a subject, group or region, and stays as written.
Role = Literal["number", "text", "label", "code", "any", "key"]
Value = float | str

_PRECEDENCE = {"|": 1, "&": 2, "+": 4, "-": 4, "*": 5, "/": 5, "**": 7}
_PRECEDENCE |= dict.fromkeys((*EQUALITIES, "<", "<=", ">", ">="), 3)
_SYNONYMS = {"^": "**", "%in%": "in"}
_BOOLEANS = {"True": 1.0, "TRUE": 1.0, "False": 0.0, "FALSE": 0.0}
_LETTER = r"(?:[A-Za-z_.]|[^\x00-\x7f\s\u2018-\u201f\u2212])"
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"
    rf"|(?P<name>{_LETTER}(?:{_LETTER}|[0-9])*)"
    r"|(?P<backticked>`[^`]+`)"
    r"""|(?P<string>"[^"]*"|'[^']*')"""
    r"|(?P<symbol>\*\*|[=!<>]=|%in%|\S)"
)


@dataclass(frozen=True)
class Column:
    name: str

    @property
    def text(self) -> str:
        return self.name


@dataclass(frozen=True)
class Constant:
    value: Value
    text: str = field(compare=False)


@dataclass(frozen=True)
class Call:
    """A function or operator. `in` takes its subject, then the constants; a minus sign is `negative`."""

    function: str
    arguments: tuple["Expression", ...]
    text: str = field(compare=False)


Expression = Column | Constant | Call


def clean_name(name: object) -> str:
    """A column name or label without the differences that nobody can see."""
    return unicodedata.normalize("NFC", " ".join(str(name).split()))


def uses(expression: Expression, role: Role = "number") -> Iterator[tuple[str, Role]]:
    """Each column in an expression with its role; `role` is that of a column standing alone."""
    if isinstance(expression, Column):
        yield expression.name, role
    elif isinstance(expression, Call):
        role = "number"
        if expression.function in EQUALITIES:
            if compared_texts(expression):
                role = "text"
            elif all(isinstance(argument, Column) for argument in expression.arguments):
                role = "code"
        for argument in expression.arguments:
            yield from uses(argument, role)


def compared_texts(call: Call) -> list[str]:
    return [a.value for a in call.arguments if isinstance(a, Constant) and isinstance(a.value, str)]


class Token(NamedTuple):
    kind: str
    text: str
    start: int


class ExpressionParser:
    """A cursor over the tokens of a formula, which reads expressions by precedence climbing."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [Token(str(m.lastgroup), m.group(), m.start()) for m in _TOKEN.finditer(text)]
        self.tokens += 2 * [Token("end", "", len(text))]
        self.position = 0
        self.depth = 0
        self.operations = 0

    @property
    def token(self) -> Token:
        return self.tokens[self.position]

    @property
    def following(self) -> Token:
        return self.tokens[self.position + 1]

    @property
    def called(self) -> str | None:
        """The function whose call starts here, if one does."""
        return self.token.text if self.token.kind == "name" and self.following.text == "(" else None

    def advance(self) -> Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def accept(self, *symbols: str) -> bool:
        return self.token.text in symbols and bool(self.advance())

    def expect(self, symbol: str, remedy: str = "") -> None:
        if not self.accept(symbol):
            self.unexpected(f"`{symbol}`", remedy)

    def unexpected(self, wanted: str, remedy: str = "") -> NoReturn:
        start = self.token.start
        found = quoted([self.token.text]) if self.token.text else "its end"
        if self.token.text == "=":
            remedy = "Compare with `==`."
        elif self.token.text in ("`", '"', "'"):
            remedy = "This quote is never closed."
        place = f"after `{self.text[max(start - 30, 0) : start].strip()}`" if start else "at its start"
        raise InputError(f"The formula has {found} {place}, where {wanted} should be. {remedy}".strip())

    def source(self, start: Token) -> str:
        return clean_name(self.text[start.start : self.token.start])

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise InputError(f"The formula nests more than {MAX_NESTING} deep. Simplify it.")
        yield
        self.depth -= 1

    def column(self) -> Column:
        if self.token.kind not in ("name", "backticked") or self.called:
            self.unexpected("a column", "Put a name that has spaces or symbols in backticks.")
        return Column(clean_name(self.advance().text.strip("`")))

    def constant(self) -> Constant:
        start = self.token
        sign = -1.0 if self.accept("-") else 1.0
        value: Value
        if self.token.kind == "number":
            value = sign * float(self.token.text)
        elif self.token.text in _BOOLEANS:
            value = sign * _BOOLEANS[self.token.text]
        elif start.kind == "string":
            value = clean_name(start.text[1:-1])
        else:
            self.unexpected("a number or quoted text")
        self.advance()
        return Constant(value, self.source(start))

    def expression(self, single_call: bool = False) -> Expression:
        """A whole expression, or only the call that starts here. It must depend on the data."""
        self.operations = 0
        expression = self._operand() if single_call else self._operation(0)
        if not any(uses(expression)):
            raise InputError(
                f"`{expression.text}` in the formula names no column. Write column names unquoted."
            )
        return expression

    def _operation(self, floor: int) -> Expression:
        with self.nested():
            start, left, compared = self.token, self._operand(), False
            while _PRECEDENCE.get(operator := _SYNONYMS.get(self.token.text, self.token.text), 0) > floor:
                if _PRECEDENCE[operator] == _PRECEDENCE["=="]:
                    if compared:
                        self.unexpected("`&`", "Write a range as `a < x & x < b`.")
                    compared = True
                else:
                    compared = False
                self.advance()
                if operator == "in":
                    left = self._call(operator, (left, *self._constants()), start)
                else:
                    right = self._operation(_PRECEDENCE[operator] - (operator == "**"))
                    left = self._call(operator, (left, right), start)
            return left

    def _operand(self) -> Expression:
        start = self.token
        if self.accept("-"):
            return self._call("negative", (self._operation(_PRECEDENCE["*"]),), start)
        if function := self.called:
            if function not in FUNCTIONS:
                raise InputError(
                    f"The formula cannot call {quoted([function])} here."
                    f"{nearest(function.rpartition('.')[2], FUNCTIONS)} "
                    f"The transforms are {quoted(FUNCTIONS, limit=20)}; compute others in a column."
                )
            self.advance()
        if self.accept("("):
            inner = self._operation(0)
            self.expect(")")
            return self._call(function, (inner,), start) if function else inner
        if start.kind in ("number", "string") or start.text in _BOOLEANS:
            return self.constant()
        return self.column()

    def _constants(self) -> list[Constant]:
        self.accept("c")
        closing = "]" if self.token.text == "[" else ")"
        if not self.accept("(", "["):
            self.unexpected("a list such as `(1, 3)`")
        constants = [self.constant()]
        while self.accept(",") and self.token.text != closing:
            constants.append(self.constant())
        self.expect(closing)
        return constants

    def _call(self, function: str, arguments: tuple[Expression, ...], start: Token) -> Call:
        self.operations += 1
        if self.operations > MAX_OPERATIONS:
            raise InputError(f"An expression has over {MAX_OPERATIONS} operations. Compute it in a column.")
        call = Call(function, arguments, self.source(start))
        if compared_texts(call) and function not in EQUALITIES:
            raise InputError(f"`{call.text}` computes with quoted text, which only `==`, `!=` and `in` take.")
        return call
