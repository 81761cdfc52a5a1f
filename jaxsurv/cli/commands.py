"""The commands and their options."""

import json
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import jaxsurv as js
from jaxsurv.cli import job
from jaxsurv.cli.job import BAD_INPUT, FAILED, FIT_FILE, UNCONVERGED
from jaxsurv.dynamic.simulation import SimulationOptions
from jaxsurv.errors import listing
from jaxsurv.files import atomic, write_table
from jaxsurv.results.tables import as_text
from jaxsurv.spec.config import read_toml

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
    family: Annotated[
        str | None, typer.Option("--model", help="dynamic (the default) or beta_process.")
    ] = None,
    intervals: Annotated[str | None, _option("A count (20), or all the cuts, as in 0,30,365,5000.")] = None,
    clock: Annotated[str | None, _option("events (the default) or time.")] = None,
    evolution: Annotated[str | None, _option("independent (the default) or full.")] = None,
    link: Annotated[str | None, _option("For beta_process: logistic (the default), exp or kappa.")] = None,
    kappa: Annotated[
        float | None, _option("For --link kappa: a fixed value; by default it is learnt.")
    ] = None,
    concentration: Annotated[str | None, _option("For beta_process: 1, or such as 'dirichlet(10)'.")] = None,
    prior: Annotated[list[str] | None, _option("Such as 'gp.sd=exponential(2)'. Repeat for more.")] = None,
    missing: Annotated[str | None, _option("error (the default) or drop.")] = None,
    encoding: Annotated[str | None, _option("The table's text encoding.")] = None,
    seed: Annotated[int | None, _option("Reproduces a fit on the same CPU.")] = None,
    sampler: Annotated[str | None, _option("hmc (the default), gibbs or nuts.")] = None,
    chains: Annotated[int | None, _option("By default, chosen for the device.")] = None,
    ess: Annotated[float | None, _option("The effective sample size to reach (400).")] = None,
    draws: Annotated[int | None, _option("A fixed number of draws for each chain instead.")] = None,
    checkpoint: Annotated[Path | None, _option("The folder to resume from; by default, in --out.")] = None,
    distributed: Annotated[
        str | None, _option("For several hosts: auto, or HOST:PORT,PROCESSES,INDEX.")
    ] = None,
    progress: Annotated[bool, typer.Option(help="Show progress on standard error.")] = True,
) -> None:
    """Fit a model. Options take the place of a config's values."""
    model_options = {
        "formula": formula,
        "intervals": _intervals(intervals),
        "model": family,
        "clock": clock,
        "evolution": evolution,
        "link": link,
        "kappa": kappa,
        "concentration": concentration,
        "missing": missing,
        "encoding": encoding,
    }
    fit_options = {
        "seed": seed,
        "sampler": sampler,
        "chains": chains,
        "ess": ess,
        "draws": draws,
        "checkpoint": checkpoint,
    }
    tables = {"fit": _given(fit_options), "priors": _priors(prior or [])}
    config = job.read_config(source, _given(model_options), tables)
    model = job.build_model(config, job.data_of(config))
    job.check_folder(out, config.data)
    job.configure_jax()
    leads = job.join_hosts(distributed) if distributed else True
    result = job.run_fit(model, config, out, progress and leads)
    if leads:
        print(f"{result}\n\nWrote {listing(job.write_results(result, out))}.")
    raise typer.Exit(0 if result.converged else UNCONVERGED)


@app.command()
def batch(
    configs: Annotated[list[Path], typer.Argument(help="TOML configs, as for `fit`.")],
    out: Annotated[Path, _option("The folder for status.csv, and a folder for each fit.")],
    by: Annotated[str | None, _option("Fit each level of this column separately.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, max=256, help="By default, one for each GPU.")] = None,
) -> None:
    """Run many fits. A rerun skips those that finished, and resumes those that did not."""
    from jaxsurv.cli.batch import run_batch

    table = run_batch({path: job.read_config(path, {}, {}) for path in configs}, by, out, workers)
    print(table.drop(columns="message").to_string(index=False, na_rep=""))
    for name, message in table.loc[table["message"] != "", ["fit", "message"]].to_numpy():
        print(f"\n{name}: {message}")
    codes = {"failed": FAILED, "bad input": BAD_INPUT, "unconverged": UNCONVERGED}
    raise typer.Exit(next((code for status, code in codes.items() if status in set(table["status"])), 0))


@app.command()
def summary(
    path: Annotated[Path, typer.Argument(help="A saved fit, or the folder that holds fit.nc.")],
    full: Annotated[bool, typer.Option("--full", help="Show every interval of each path.")] = False,
) -> None:
    """Print a saved fit."""
    result = js.load(path / FIT_FILE if path.is_dir() else path)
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
        truth.parent.mkdir(parents=True, exist_ok=True)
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


def main() -> None:
    warnings.simplefilter("ignore", js.ConvergenceWarning)  # the output itself says so
    try:
        app(prog_name="jaxsurv")
    except (js.InputError, OSError) as error:
        print(f"Error: {getattr(error, 'strerror', None) or error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, js.InputError) else FAILED)
