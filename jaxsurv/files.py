"""Writing files so that a crash or a full disk never costs the version that was there."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path beside `path`, which takes its place once the block has ended without an error."""
    target = Path(path).expanduser().resolve()
    scratch = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        # A file that the user has made private stays private.
        scratch.touch(target.stat().st_mode & 0o777 | 0o600 if target.exists() else 0o666, exist_ok=False)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror or error}") from error
    finally:
        scratch.unlink(missing_ok=True)


def spreadsheet_safe(table: pd.DataFrame) -> pd.DataFrame:
    """A copy in which a spreadsheet reads every piece of text as text, never as a formula."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    words = table.select_dtypes(exclude=["number", "bool"])
    table = table.copy()
    for name in words:
        table[name] = words[name].map(as_text)
    return table.rename(columns=as_text)


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    with atomic(path) as scratch:
        spreadsheet_safe(table).to_csv(scratch, index=False, encoding="utf-8")


def fingerprint(settings: object, frame: pd.DataFrame) -> str:
    """A digest that tells whether files on disk came from these settings, these rows and this version."""
    digest = hashlib.sha256(json.dumps([version("jaxsurv"), settings, list(frame)], default=str).encode())
    digest.update(pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes())
    return digest.hexdigest()
