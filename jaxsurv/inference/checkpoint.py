"""A folder from which a killed fit resumes. Its files hold arrays and JSON, and nothing that can run."""

import dataclasses
import json
import secrets
import sys
import time
import warnings
import zipfile
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxsurv.errors import InputError
from jaxsurv.files import atomic
from jaxsurv.inference.device import agreed, leads

SECONDS_BETWEEN = 10.0
_WRITING_SHARE = 0.03  # of the time, at most


class Checkpoint:
    """Holds "start", the result of set-up, and "state", the sampler's progress from that start."""

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self.folder, self.fingerprint = folder, fingerprint
        self._start = ""  # ties a state to the start that it followed
        self._next = time.monotonic() + SECONDS_BETWEEN
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot use {folder} for checkpoints: {error.strerror}.") from None

    def due(self) -> bool:
        return bool(agreed(time.monotonic() >= self._next))

    def read(self, name: str) -> Any:
        """What `write` was given, or None."""
        path = self.folder / f"{name}.npz"
        if not agreed(path.exists()):
            return None
        remedy = f"Delete {self.folder} to start afresh, or choose another folder."
        try:
            with np.load(path, allow_pickle=False) as arrays:
                header = json.loads(arrays["header"].item())
                if header["fingerprint"] != self.fingerprint:
                    raise InputError(
                        f"The checkpoint in {self.folder} is of other data, another model, other options "
                        f"or another version of jaxsurv, or was spread differently over devices. {remedy}"
                    )
                if name == "start":
                    self._start = header["start"]
                return _decode(header["content"], arrays) if header["start"] == self._start else None
        except InputError:
            raise
        except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"The checkpoint {path} is damaged ({error!r:.200}). {remedy}") from error

    def write(self, name: str, content: Any) -> None:
        """A failure leaves the previous checkpoint whole, and does not stop the fit."""
        began = time.monotonic()
        if name == "start":
            self._start = secrets.token_hex(8)
        if leads():
            arrays: dict[str, Any] = {}
            header = {
                "fingerprint": self.fingerprint,
                "start": self._start,
                "content": _encode(content, arrays),
            }
            try:
                for abandoned in self.folder.glob(f".{name}.npz.*.partial"):
                    abandoned.unlink()
                with atomic(self.folder / f"{name}.npz") as scratch, scratch.open("wb") as file:
                    np.savez(file, header=json.dumps(header), **arrays)
            except OSError as error:
                warnings.warn(f"{error.strerror}. The fit goes on without this checkpoint.", stacklevel=2)
        now = time.monotonic()
        self._next = now + max(SECONDS_BETWEEN, (now - began) / _WRITING_SHARE if SECONDS_BETWEEN else 0)


def _encode(node: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(node, np.ndarray | np.generic | jax.Array):
        arrays[key := f"array_{len(arrays)}"] = np.asarray(node)
        return {"scalar" if isinstance(node, np.generic) else "array": key}
    if isinstance(node, dict):
        return {"dict": {key: _encode(value, arrays) for key, value in node.items()}}
    if isinstance(node, eqx.Module) or hasattr(node, "_fields"):
        names = getattr(node, "_fields", None) or [field.name for field in dataclasses.fields(node)]
        fields = [_encode(getattr(node, name), arrays) for name in names]
        return {"record": [type(node).__module__, type(node).__name__, fields]}
    if isinstance(node, tuple | list):
        return {type(node).__name__: [_encode(item, arrays) for item in node]}
    return node


def _decode(node: Any, arrays: Any) -> Any:
    match node:
        case {"array": key}:
            return arrays[key]
        case {"scalar": key}:
            return arrays[key][()]
        case {"dict": items}:
            return {key: _decode(value, arrays) for key, value in items.items()}
        case {"tuple": items}:
            return tuple(_decode(item, arrays) for item in items)
        case {"list": items}:
            return [_decode(item, arrays) for item in items]
        case {"record": [module, name, fields]}:
            return _record_type(module, name)(*(_decode(field, arrays) for field in fields))
    return node


def _record_type(module: str, name: str) -> type:
    """Only this package's own plain records can be rebuilt, and nothing is imported for them."""
    found = vars(sys.modules[module])[name]
    is_record = isinstance(found, type) and (issubclass(found, eqx.Module) or hasattr(found, "_fields"))
    if not (is_record and found.__module__.startswith("jaxsurv.")):
        raise TypeError(f"{module}.{name} is not a record")
    return found
