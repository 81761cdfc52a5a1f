"""The `jaxsurv` command. It exits with 0 when converged, 2 for bad input and 3 when unconverged."""

import json
import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import jaxsurv as js
from jaxsurv.dynamic.simulation import SimulationOptions
from jaxsurv.files import atomic, write_table
from jaxsurv.results.tables import as_text
from jaxsurv.spec.config import FitConfig, read_toml

FAILED, BAD_INPUT, UNCONVERGED = 1, 2, 3

app = typer.Typer(
    help="Bayesian survival analysis on JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _option(text: str) -> Any:
    return typer.Option(help=text, show_default=False)


@app.command()
def fit(
    source: Annotated[Path, typer.Argument(help="A TOML config, or a CSV, TSV or Parquet table.")],
    out: Annotated[Path, _option("The folder for fit.nc and summary.csv.")],
    formula: Annotated[str | None, _option("Such as 'Surv(time, status) ~ tv(age) + sex'.")] = None,
    intervals: Annotated[str | None, _option("A count (20), or all the cuts, as in 0,30,365,5000.")] = None,
    clock: Annotated[str | None, _option("events (the default) or time.")] = None,
    prior: Annotated[list[str] | None, _option("Such as 'gp.sd=exponential(2)'. Repeat for more.")] = None,
    missing: Annotated[str | None, _option("error (the default) or drop.")] = None,
    encoding: Annotated[str | None, _option("The table's text encoding.")] = None,
    seed: Annotated[int | None, _option("Reproduces a fit on the same CPU.")] = None,
    chains: Annotated[int | None, _option("By default, chosen for the device.")] = None,
    ess: Annotated[float | None, _option("The effective sample size to reach (400).")] = None,
    draws: Annotated[int | None, _option("A fixed number of draws for each chain instead.")] = None,
    progress: Annotated[bool, typer.Option(help="Show progress on standard error.")] = True,
) -> None:
    """Fit a model. Options take the place of a config's values."""
    model_options = {
        "formula": formula,
        "intervals": _intervals(intervals),
        "clock": clock,
        "missing": missing,
        "encoding": encoding,
    }
    fit_options = {"seed": seed, "chains": chains, "ess": ess, "draws": draws}
    config = _config(
        source, _given(model_options), {"fit": _given(fit_options), "priors": _priors(prior or [])}
    )
    data = config.data or js.datasets.load(str(config.dataset))
    model = js.Model(config.formula, data, **config.model_options)
    _check_folder(out, config.data)
    _configure_jax()
    result = model.fit(**config.fit.model_dump(), progress=progress)
    print(result)
    result.save(out / "fit.nc")
    write_table(result.summary().assign(converged=result.converged).reset_index(), out / "summary.csv")
    print(f"\nWrote {out / 'fit.nc'} and {out / 'summary.csv'}.")
    raise typer.Exit(0 if result.converged else UNCONVERGED)


@app.command()
def summary(
    path: Annotated[Path, typer.Argument(help="A saved fit, or the folder that holds fit.nc.")],
    full: Annotated[bool, typer.Option("--full", help="Show every interval of each path.")] = False,
) -> None:
    """Print a saved fit."""
    result = js.load(path / "fit.nc" if path.is_dir() else path)
    print(f"{result.verdict}.\n{as_text(result.summary())}" if full else result)
    raise typer.Exit(0 if result.converged else UNCONVERGED)


@app.command()
def simulate(
    out: Annotated[Path, _option("The CSV or Parquet file to write.")],
    config: Annotated[Path | None, typer.Argument(help="A TOML file of js.simulate's arguments.")] = None,
    n: Annotated[int | None, _option("How many subjects.")] = None,
    seed: Annotated[int | None, _option("Makes the draw repeatable.")] = None,
    truth: Annotated[Path | None, _option("A JSON file for the true parameters.")] = None,
) -> None:
    """Draw data from the dynamic model, and print the formula that fits them."""
    options = (read_toml(config) if config else {}) | _given({"n": n, "seed": seed})
    checked = SimulationOptions.check(options, f"{config}: " if config else "")
    simulation = js.simulate(**checked.model_dump())
    out.parent.mkdir(parents=True, exist_ok=True)
    if out.suffix.lower() == ".parquet":
        with atomic(out) as scratch:
            simulation.data.to_parquet(scratch)
    else:
        write_table(simulation.data, out)
    if truth:
        values = simulation.truth | {"cuts": simulation.cuts}
        with atomic(truth) as scratch:
            scratch.write_text(json.dumps(values, default=np.ndarray.tolist))
    print(simulation.formula)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _intervals(text: str | None) -> int | list[float] | None:
    try:
        return None if text is None else [float(cut) for cut in text.split(",")] if "," in text else int(text)
    except ValueError:
        raise js.InputError(f"--intervals takes a count, or cuts as in 0,30,365, not {text!r}.") from None


def _priors(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise js.InputError(f"--prior takes a name and a prior, as in 'age=normal(0, 1)', not {pair!r}.")
    return {name.strip(): text for name, text in (pair.rsplit("=", 1) for pair in pairs)}


def _config(source: Path, options: dict[str, Any], tables: dict[str, dict[str, Any]]) -> FitConfig:
    if source.suffix.lower() == ".toml":
        values = FitConfig.check(read_toml(source) | options, f"{source}: ").model_dump()
        values["data"] = values["data"] and source.parent / values["data"].expanduser()
    elif "formula" in options:
        values = options | {"data": source}
    else:
        raise js.InputError(f"{source} is not a .toml config, so --formula is needed.")
    return FitConfig.check(values | {name: values.get(name, {}) | table for name, table in tables.items()})


def _check_folder(out: Path, data: Path | None) -> None:
    """Fail before the fit, not after it."""
    if data and data.resolve() == (out / "summary.csv").resolve():
        raise js.InputError(f"The results would overwrite the data, {data}. Choose another --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise js.InputError(f"Cannot write to the folder {out}: {error.strerror}.") from None


def _configure_jax() -> None:
    """Settings that only the owner of the process may choose. JAX reads them when it is first imported."""
    from platformdirs import user_cache_path

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    cache = user_cache_path("jaxsurv")
    try:
        cache.mkdir(0o700, parents=True, exist_ok=True)
        cache.chmod(0o700)  # whoever can write there can run code as this user
    except OSError:
        return
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def main() -> None:
    warnings.simplefilter("ignore", js.ConvergenceWarning)  # the output itself says so
    try:
        app(prog_name="jaxsurv")
    except (js.InputError, OSError) as error:
        print(f"Error: {getattr(error, 'strerror', None) or error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, js.InputError) else FAILED)
