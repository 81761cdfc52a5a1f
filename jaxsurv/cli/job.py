"""One fit from the command line: from a config to a folder of results."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jaxsurv as js
from jaxsurv.api.base import BaseModel
from jaxsurv.cli.outputs import check_distinct, set_aside
from jaxsurv.files import write_table
from jaxsurv.progress import INTERRUPTED
from jaxsurv.results.report import is_report
from jaxsurv.spec.config import FitConfig, read_toml

FAILED, BAD_INPUT, UNCONVERGED = 1, 2, 3
FIT_FILE, SUMMARY_FILE, CHECKPOINT_FOLDER = "fit.nc", "summary.csv", "checkpoint"
REPORT_FILE = "report.html"
_INTERRUPTED_PREFIX = "interrupted-"


def read_config(source: Path, options: dict[str, Any], tables: dict[str, dict[str, Any]]) -> FitConfig:
    """`source` is a config or a table. `options` and the entries of `tables` override a config's."""
    if source.suffix.lower() == ".toml":
        values = FitConfig.check(read_toml(source) | options, f"{source}: ").model_dump(exclude_unset=True)
        paths = [(values, key) for key in ("data", "graph", "graph_regions")]
        for table, key in (*paths, (values.get("fit", {}), "checkpoint")):
            if table.get(key):
                table[key] = source.parent / table[key].expanduser()
    elif "formula" in options:
        values = options | {"data": source}
    else:
        raise js.InputError(f"{source} is not a .toml config, so --formula is needed.")
    return FitConfig.check(values | {name: values.get(name, {}) | table for name, table in tables.items()})


def data_of(config: FitConfig) -> object:
    return config.data or js.datasets.load(str(config.dataset))


def build_model(config: FitConfig, data: object) -> BaseModel:
    family = js.BetaProcessModel if config.model == "beta_process" else js.Model
    options = config.model_options
    if config.graph and (config.graph_label or config.graph_regions):
        options["graph"] = js.read_graph(
            config.graph, label=config.graph_label, regions=config.graph_regions, encoding=config.encoding
        )
    return family(config.formula, data, **options)


def inputs_of(config: FitConfig) -> list[Path | None]:
    return [config.data, config.graph, config.graph_regions]


def files_in(out: Path) -> list[Path]:
    """All that a fit may write to its folder."""
    names = [prefix + name for prefix in ("", _INTERRUPTED_PREFIX) for name in (FIT_FILE, SUMMARY_FILE)]
    return [out / name for name in (*names, REPORT_FILE)]


def check_folder(out: Path, inputs: Sequence[Path | None] = ()) -> None:
    """Fail before the fit, not after it."""
    check_distinct(files_in(out) if inputs else [], inputs)
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise js.InputError(f"Cannot write to the folder {out}: {error.strerror}.") from None


def run_fit(model: BaseModel, config: FitConfig, out: Path, progress: bool) -> js.Fit:
    checkpoint = config.fit.checkpoint or out / CHECKPOINT_FOLDER
    return model.fit(
        **config.fit.model_dump(exclude={"checkpoint"}), checkpoint=checkpoint, progress=progress
    )


def write_results(fit: js.Fit, out: Path) -> tuple[Path, Path]:
    """Returns the two files. An interrupted fit keeps its checkpoint, and replaces no earlier result."""
    interrupted = INTERRUPTED in fit.sampling.problems
    prefix = _INTERRUPTED_PREFIX if interrupted and (out / FIT_FILE).exists() else ""
    files = out / (prefix + FIT_FILE), out / (prefix + SUMMARY_FILE)
    fit.save(files[0])
    if not prefix and is_report(out / REPORT_FILE):
        (out / REPORT_FILE).unlink()  # it describes the fit that has just been replaced
    write_table(fit.summary().assign(converged=fit.converged).reset_index(), files[1])
    if not interrupted:
        with suppress(OSError):  # only our own files go, and the folder only if that empties it
            for name in ("state.npz", "start.npz"):
                (out / CHECKPOINT_FOLDER / name).unlink(missing_ok=True)
            (out / CHECKPOINT_FOLDER).rmdir()
    return files


def write_report(fit: js.Fit, out: Path) -> str:
    """Call it once the results are safe. Returns why there is no report, or "" if there is one."""
    later = "The fit is saved, and `jaxsurv report` writes one from it."
    if INTERRUPTED in fit.sampling.problems:
        return f"No report was written, since the fit was interrupted. {later}"
    try:
        keep_foreign_page(out / REPORT_FILE)
        fit.report(out / REPORT_FILE)
    except (Exception, KeyboardInterrupt) as error:  # the fit's own status must still reach the caller
        return f"No report was written ({type(error).__name__}: {error}). {later}"
    return ""


def keep_foreign_page(path: Path) -> None:
    """A user who did not name the report's file does not expect to lose a page of that name."""
    if path.is_file() and not is_report(path):
        set_aside(path)


def configure_jax() -> None:
    """Settings that only the owner of the process may choose. JAX reads them when it is first imported."""
    from platformdirs import user_cache_path

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    cache = user_cache_path("jaxsurv")
    with suppress(OSError):
        cache.mkdir(0o700, parents=True, exist_ok=True)
        cache.chmod(0o700)  # whoever can write there can run code as this user
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def join_hosts(cluster: str) -> bool:
    """Join the other processes of one fit. Returns whether this is the one that writes the results."""
    import jax

    if cluster == "auto":
        try:
            jax.distributed.initialize()
        except ValueError:
            raise js.InputError(
                "--distributed auto found no SLURM or Open MPI job. Give HOST:PORT,PROCESSES,INDEX instead."
            ) from None
    else:
        address, *numbers = cluster.split(",")
        if len(numbers) != 2 or not all(map(str.isdecimal, numbers)) or int(numbers[1]) >= int(numbers[0]):
            raise js.InputError(
                f"--distributed takes auto, or HOST:PORT,PROCESSES,INDEX from 0, not {cluster!r}."
            )
        jax.distributed.initialize(
            address, int(numbers[0]), int(numbers[1]), coordinator_bind_address=address
        )
    return jax.process_index() == 0
