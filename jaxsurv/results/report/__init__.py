"""A fit as one HTML page."""

import os
from pathlib import Path

from jaxsurv.errors import InputError

_MARK = b'<meta name="generator" content="jaxsurv'


def checked_path(path: object) -> Path:
    """The suffix keeps a report from taking the place of a fit or of data."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report is a web page, so its name must end in .html, and it is {path!s:.200}.")
    return Path(path).expanduser()


def is_report(path: Path) -> bool:
    """Whether jaxsurv wrote this file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MARK in file.read(500)
