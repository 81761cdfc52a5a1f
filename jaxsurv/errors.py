"""The package's exceptions and warnings, and the phrases their messages share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """The data, formula, prior or option cannot be used. The message names the cause and the remedy."""


class ConvergenceWarning(UserWarning):
    """A result comes from a fit that stopped before it converged."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """A hint to append to a message, such as " Did you mean `age`?", or "" when nothing is close."""
    folded = {option.casefold(): option for option in valid}
    matches = get_close_matches(name.casefold()[:200], folded, n=1)
    return f" Did you mean `{folded[matches[0]]}`?" if matches else ""


def listing(items: Sequence[object], limit: int = 8, total: int | None = None) -> str:
    """Items as "a, b and c" or "a, b and 9 more". Give `total` when `items` holds only the first few."""
    shown = [str(item) for item in items[:limit]]
    if hidden := (total or len(items)) - len(shown):
        shown.append(f"{hidden:,} more")
    return " and ".join([", ".join(shown[:-1]), shown[-1]]) if len(shown) > 1 else "".join(shown)


def quoted(names: Iterable[object], limit: int = 8) -> str:
    """A listing of names or values, each in backticks and cut to a readable length."""
    return listing(
        [f"`{text[:77]}...`" if len(text) > 80 else f"`{text}`" for text in map(str, names)], limit
    )


def check_choice(option: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        hint = nearest(str(value), choices)
        raise InputError(f"`{option}` must be one of {quoted(choices)}, not {value!r:.80}.{hint}")
