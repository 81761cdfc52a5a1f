"""What every benchmark shares: fresh processes with a cold cache, the table, and the JSON record."""

import importlib
import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

Row = dict[str, Any]
ROOT = Path(__file__).resolve().parents[1]
_MARK = "RESULT "


def in_fresh_process(function: Callable[..., Row], *, timeout: float | None = None, **arguments: Any) -> Row:
    """`function(**arguments)` with an empty compilation cache, and the whole process's time and memory.

    A process that outlasts `timeout` is killed, and the last row that it passed to `announce` stands.
    """
    module = sys.modules[function.__module__].__spec__.name
    command = [sys.executable, "-m", "benchmarks.harness", module, function.__name__, json.dumps(arguments)]
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as output:
        settings = {"XDG_CACHE_HOME": cache, "JAX_COMPILATION_CACHE_DIR": cache}
        before, start = os.times(), time.perf_counter()
        try:
            subprocess.run(
                command, cwd=ROOT, env=os.environ | settings, stdout=output, timeout=timeout, check=True
            )
        except subprocess.TimeoutExpired:
            print(f"{function.__name__} was stopped at its cap of {timeout:g} s", file=sys.stderr)
        seconds, after = time.perf_counter() - start, os.times()
        output.seek(0)
        rows = [json.loads(line.removeprefix(_MARK)) for line in output if line.startswith(_MARK)]
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return (rows[-1] if rows else {}) | {"process s": seconds, "CPU s": cpu}


def announce(row: Row) -> None:
    """Hand a result, perhaps a provisional one, to the process that started this one."""
    unit = 1 if sys.platform == "darwin" else 1024
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(_MARK + json.dumps(row | {"host GB": peak * unit / 1e9}, default=float), flush=True)


def fit_row(fit: Any, seconds: float) -> Row:
    """The usual columns for a fit that took `seconds`. ESS is the smallest over the whole summary."""
    import jax

    table, stages = fit.summary(), fit.sampling.seconds
    row = {
        "converged": fit.converged,
        "fit s": seconds,
        "ESS": table["ess_bulk"].min(),
        "R-hat": table["r_hat"].max(),
        "ESS/s": table["ess_bulk"].min() / stages["sampling"],
        "chains": fit.draws.shape[0],
        "stages": stages,
    }
    peak = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return row | ({"device GB": peak / 1e9} if peak else {})


def machine() -> Row:
    import jax

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": models[0] if models else platform.processor(),
        "cores": os.cpu_count(),
        "devices": [device.device_kind for device in jax.devices()],
        "python": platform.python_version(),
        "versions": {name: version(name) for name in ("jaxsurv", "jax", "blackjax", "numpyro", "numpy")},
    }


def publish(name: str, rows: dict[str, Row]) -> None:
    """Print the rows' scalar columns, and write everything to benchmarks/results/`name`.json."""
    import pandas as pd

    scalars = {
        key: {k: v for k, v in row.items() if not isinstance(v, dict | list)} for key, row in rows.items()
    }
    print(pd.DataFrame.from_dict(scalars, orient="index").to_string(float_format="{:.4g}".format, na_rep="-"))
    path = ROOT / "benchmarks" / "results" / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    record = {"command": sys.argv[1:], "machine": machine(), "rows": rows}
    path.write_text(json.dumps(record, indent=1, default=float))
    print(f"Wrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    module_name, function_name, encoded = sys.argv[1:]
    announce(getattr(importlib.import_module(module_name), function_name)(**json.loads(encoded)))
