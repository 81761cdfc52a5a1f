"""The design matrix, and the coding learnt from the training data that rebuilds it for any rows."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any

import numpy as np

from jaxsurv.data.coding import Basis, Coding, Levels, Linear, learn_coding
from jaxsurv.data.table import Table, read_table
from jaxsurv.errors import InputError, quoted
from jaxsurv.spec.expression import Role, uses
from jaxsurv.spec.terms import Effect, Formula, Variable, merge_roles

MAX_COLUMNS = 2_000
MAX_CELLS = 2_000_000_000

_RESERVED = ("baseline", "frailty.sd", "frailty.variance", "gp.decay", "gp.range", "gp.sd", "gp.variance")
_WALK_SUFFIXES = (".walk_sd", ".walk_variance")

# A design column is a product of coded columns, each given as (which coding, which of its columns).
Product = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Design:
    """Column names, and how to compute the columns. There is no intercept column."""

    names: tuple[str, ...]
    varying: tuple[bool, ...]
    codings: tuple[Coding, ...] = field(repr=False)
    products: tuple[Product, ...] = field(repr=False)

    @classmethod
    def learn(cls, formula: Formula, table: Table, share: np.ndarray | None = None) -> "Design":
        """`share` is each row's weight in the placing of knots."""
        codings = tuple(learn_coding(variable, table, share) for variable in formula.variables)
        return _assemble(formula, codings)

    @property
    def roles(self) -> dict[str, Role]:
        """The data columns that `matrix` needs, with how each is read."""
        return merge_roles(
            use
            for coding in self.codings
            for use in uses(coding.expression, "label" if isinstance(coding, Levels) else "number")
        )

    def matrix(self, frame: object) -> np.ndarray:
        """The float64 (n, p) matrix of a frame or file, uncentred and in the data's own units."""
        return self.encode(read_table(frame, self.roles).complete(drop=False, remedy="Fill them in."))

    def encode(self, table: Table) -> np.ndarray:
        """`matrix` for a table that is already read and complete."""
        if len(table) * len(self.names) > MAX_CELLS:
            raise InputError(
                f"The design has {len(table):,} rows and {len(self.names):,} columns; "
                f"the limit is {MAX_CELLS:,} cells. Use fewer terms or levels."
            )
        values = [coding.read(table) for coding in self.codings]
        matrix = np.ones((len(table), len(self.names)), order="F")
        for name, parts, column in zip(self.names, self.products, matrix.T, strict=True):
            with np.errstate(all="ignore"):
                for coding, index in parts:
                    column *= self.codings[coding].column(values[coding], index)
            table.refuse(~np.isfinite(column), f"`{name}` overflows", "Rescale its columns.")
        return matrix

    def to_dict(self) -> dict[str, Any]:
        """What was learnt from the data, as JSON-safe values: an entry per variable of the formula."""
        entries: list[dict[str, Any]] = []
        for coding in self.codings:
            entries.append({"variable": coding.expression.text})
            if isinstance(coding, Levels):
                entries[-1]["levels"] = list(coding.levels)
            elif isinstance(coding, Basis):
                entries[-1] |= {"knots": list(coding.knots), "degree": coding.degree}
        return {"codings": entries}

    @classmethod
    def from_dict(cls, formula: Formula, saved: Mapping[str, Any]) -> "Design":
        try:
            pairs = zip(formula.variables, saved["codings"], strict=True)
            codings = tuple(_restore(variable, entry) for variable, entry in pairs)
        except (KeyError, TypeError, ValueError):
            raise InputError(f"The saved design does not belong to {quoted([formula.text])}.") from None
        return _assemble(formula, codings)


def _restore(variable: Variable, entry: Mapping[str, Any]) -> Coding:
    if entry["variable"] != variable.expression.text:
        raise KeyError(entry["variable"])
    if "levels" in entry:
        return Levels(variable.expression, tuple(map(str, entry["levels"])))
    if "knots" in entry:
        return Basis(variable.expression, tuple(map(float, entry["knots"])), int(entry["degree"]))
    return Linear(variable.expression)


def _assemble(formula: Formula, codings: tuple[Coding, ...]) -> Design:
    position = {variable: index for index, variable in enumerate(formula.variables)}
    labels = [coding.names for coding in codings]
    factors = {index for index, coding in enumerate(codings) if isinstance(coding, Levels)}
    spanned: set[frozenset[int]] = {frozenset()}
    blocks: dict[Effect, list[dict[int, int]]] = {}
    # Lower orders go first and ties go by name, so that the order of the terms changes no column.
    for effect in sorted(formula.effects, key=_rank):
        blocks[effect] = _new_blocks([position[variable] for variable in effect.variables], factors, spanned)

    products: list[Product] = []
    varying: list[bool] = []
    for effect in formula.effects:
        for block in blocks[effect]:
            choices = [[(c, index) for index in range(first, len(labels[c]))] for c, first in block.items()]
            count = math.prod(map(len, choices))
            if len(products) + count > MAX_COLUMNS:
                raise InputError(
                    f"The design passes the limit of {MAX_COLUMNS:,} columns at "
                    f"`{':'.join(_rank(effect)[1])}`. Use fewer interactions or levels."
                )
            products += product(*choices)
            varying += count * [effect.varying]
    names = tuple(":".join(labels[coding][index] for coding, index in parts) for parts in products)
    _check_names(names)
    return Design(names, tuple(varying), codings, tuple(products))


def _rank(effect: Effect) -> tuple[int, list[str]]:
    return len(effect.variables), sorted(variable.expression.text for variable in effect.variables)


def _new_blocks(term: list[int], factors: set[int], spanned: set[frozenset[int]]) -> list[dict[int, int]]:
    """What a term adds to the model, as blocks that map each coding to the first of its columns to use.

    A term covers a piece for each subset of its factors, coded without their reference levels. Pieces
    already in `spanned` are left out. Two pieces that differ by one factor merge into a block in which
    that factor keeps every level: `age:sex` alone gives a slope per sex, and `age + age:sex` a contrast.
    """
    own = [coding for coding in term if coding in factors]
    blocks: list[dict[int, int]] = []
    for size in range(len(own) + 1):
        for subset in combinations(own, size):
            piece = {
                coding: int(coding in subset) for coding in term if coding in subset or coding not in own
            }
            if frozenset(piece) not in spanned:
                spanned.add(frozenset(piece))
                blocks.append(piece)
    for factor in own:
        for block in [block for block in blocks if block.get(factor)]:
            without = {coding: first for coding, first in block.items() if coding != factor}
            if without in blocks:
                blocks.remove(without)
                block[factor] = 0
    return blocks


def _check_names(names: tuple[str, ...]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The formula gives {quoted(repeated)} twice. Write each variable in one way only.")
    reserved = {
        *_RESERVED,
        "baseline.at_means",
        *(name + suffix for name in (*names, "baseline") for suffix in _WALK_SUFFIXES),
    }
    if taken := [name for name in names if name in reserved]:
        raise InputError(f"{quoted(taken)} is the name of a model parameter. Rename the column.")
