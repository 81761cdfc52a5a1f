"""Guards on the files that commands write."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from jaxsurv.errors import InputError


def check_distinct(outputs: Iterable[Path | None], inputs: Iterable[object]) -> None:
    """No output may be an input or another output, under any name. Inputs that are no path are ignored."""
    sources = [path.expanduser() for path in inputs if isinstance(path, Path)]
    targets = [path.expanduser() for path in outputs if path]
    for k, target in enumerate(targets):
        if target.is_dir():
            raise InputError(f"{target} is a folder, and a file is to be written there. Choose another name.")
        for source in sources:
            if _same(target, source):
                raise InputError(f"The results would overwrite the input {source}. Choose another --out.")
        if any(_same(target, other) for other in targets[:k]):
            raise InputError(f"Two of the results would go to {target}. Give each its own file.")


def _same(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()


def make_parent(path: Path) -> None:
    try:
        path.expanduser().parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to the folder {path.parent}: {error.strerror}.") from None


def set_aside(path: Path) -> None:
    """Keep someone else's file, which is about to be replaced, under a name that is free."""
    names = (path.with_name(f"{path.name}.{k}.bak" if k else f"{path.name}.bak") for k in count())
    backup = path.rename(next(name for name in names if not os.path.lexists(name)))
    print(f"{path} was there already, and is kept as {backup}.", file=sys.stderr)


@contextmanager
def replacing(path: Path) -> Iterator[None]:
    """Around the writing of a file that bears no mark of its maker, such as simulated data.

    A digest in the cache folder tells whether what is there was written here. Anything else is set aside.
    """
    from platformdirs import user_cache_path

    make_parent(path)
    path = path.expanduser()
    note = user_cache_path("jaxsurv") / "written" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    if path.is_file() and path.stat().st_size and not (note.is_file() and note.read_bytes() == _digest(path)):
        set_aside(path)
    yield
    with suppress(OSError):  # without a cache folder, every earlier file is set aside
        note.parent.mkdir(0o700, parents=True, exist_ok=True)
        note.write_bytes(_digest(path))


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
