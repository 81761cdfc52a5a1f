"""Labels of groups and regions, and the rule by which two lists of them are joined."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd

from jaxsurv.data.cells import label
from jaxsurv.errors import InputError, quoted

_NUMERAL = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE]\+[0-9]{2})?")
_DISGUISED_WHOLE = re.compile(r"(0|[1-9][0-9]{0,14})\.0+|[1-9](\.[0-9]+)?[eE]\+[01][0-9]")


@dataclass(frozen=True, eq=False)
class Labels:
    codes: np.ndarray  # (n,) positions in `levels`, or -1 for a label that is not there
    levels: tuple[str, ...]

    def __post_init__(self) -> None:
        self.codes.setflags(write=False)


def region_label(value: object) -> str:
    """As written, but for the `.0` of a whole number in a column with gaps, and R's `1e+05`."""
    text = label(value)
    return label(float(text)) if _DISGUISED_WHOLE.fullmatch(text) else text


def number_of(text: str) -> Decimal | None:
    return Decimal(text) if _NUMERAL.fullmatch(text) else None


def in_order(labels: Iterable[str]) -> tuple[str, ...]:
    """The distinct labels: numerals by size, then the rest by spelling."""
    return tuple(sorted(set(labels), key=lambda text: ((n := number_of(text)) is None, n or 0, text)))


def join(labels: Sequence[str], known: Sequence[str], subject: str) -> np.ndarray:
    """Each label's position among the `known`, or -1. `subject` names the labels in messages.

    A label joins the one that is spelt the same. Failing that, a numeral joins the one numeral of equal
    value, since `01001` becomes `1001` or `1001.0` in any program that takes it for a number.
    """
    positions = pd.Index(known, dtype="str").get_indexer(pd.Index(labels, dtype="str"))
    if (positions >= 0).all():
        return positions
    equal: defaultdict[Decimal | None, list[int]] = defaultdict(list)
    for position, text in enumerate(known):
        equal[number_of(text)].append(position)
    equal.pop(None, None)
    for index in np.flatnonzero(positions < 0).tolist():
        matches = equal.get(number_of(labels[index]), [-1])
        if len(matches) > 1:
            raise InputError(
                f"The label {quoted([labels[index]])} in {subject} could be any of "
                f"{quoted(known[match] for match in matches)}. Give it as text, spelt as one of them."
            )
        positions[index] = matches[0]
    return positions
