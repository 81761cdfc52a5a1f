"""From the text of options to values."""

from typing import Any

import typer

from jaxsurv.errors import InputError


def option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, show_default=False)


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def numbers(text: str | None, flag: str) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{flag} takes numbers with commas between them, not {text!r:.80}.") from None


def intervals(text: str | None) -> int | list[float] | None:
    try:
        return None if text is None else [float(cut) for cut in text.split(",")] if "," in text else int(text)
    except ValueError:
        raise InputError(f"--intervals takes a count, or cuts as in 0,30,365, not {text!r}.") from None


def pairs(texts: list[str] | None, flag: str, example: str) -> dict[str, str]:
    """Repeated NAME=VALUE options. A name may hold "=" itself."""
    for text in texts or ():
        if "=" not in text:
            raise InputError(f"{flag} takes a name and a value, as in '{example}', not {text!r:.80}.")
    return {name.strip(): value.strip() for name, value in (text.rsplit("=", 1) for text in texts or ())}
