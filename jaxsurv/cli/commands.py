"""The commands and their options."""

import json
import sys
import warnings
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import jaxsurv as js
from jaxsurv.cli import job, parsing, saved
from jaxsurv.cli.job import BAD_INPUT, FAILED, UNCONVERGED
from jaxsurv.cli.outputs import check_distinct, replacing
from jaxsurv.cli.parsing import option
from jaxsurv.dynamic.simulation import SimulationOptions
from jaxsurv.errors import listing
from jaxsurv.files import atomic, write_table
from jaxsurv.spec.config import read_toml

app = typer.Typer(
    help="Bayesian survival analysis on JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Report = Annotated[bool, typer.Option(help="Write report.html too.")]


@app.command()
def fit(
    source: Annotated[Path, typer.Argument(help="A TOML config, or a CSV, TSV or Parquet table.")],
    out: Annotated[Path, option("The folder for fit.nc, summary.csv and report.html.")],
    formula: Annotated[str | None, option("Such as 'Surv(time, status) ~ tv(age) + sex'.")] = None,
    family: Annotated[
        str | None, typer.Option("--model", help="dynamic (the default) or beta_process.")
    ] = None,
    intervals: Annotated[str | None, option("A count (20), or all the cuts, as in 0,30,365,5000.")] = None,
    clock: Annotated[str | None, option("events (the default) or time.")] = None,
    evolution: Annotated[str | None, option("independent (the default) or full.")] = None,
    graph: Annotated[Path | None, option("For icar() and bym2(): a file of neighbours or polygons.")] = None,
    graph_label: Annotated[str | None, option("The polygons' property that names each region.")] = None,
    graph_regions: Annotated[Path | None, option("A table of all regions, islands included.")] = None,
    subject: Annotated[str | None, option("The column that says whose a row is.", "--id")] = None,
    weights: Annotated[str | None, option("A column of frequency weights.")] = None,
    background: Annotated[
        str | None, option("A column of population hazards, for relative survival.")
    ] = None,
    ties: Annotated[str | None, option("auto (the default), exact or grouped.")] = None,
    link: Annotated[str | None, option("For beta_process: logistic (the default), exp or kappa.")] = None,
    kappa: Annotated[
        float | None, option("For --link kappa: a fixed value; by default it is learnt.")
    ] = None,
    concentration: Annotated[str | None, option("For beta_process: 1, or such as 'dirichlet(10)'.")] = None,
    prior: Annotated[list[str] | None, option("Such as 'gp.sd=exponential(2)'. Repeat for more.")] = None,
    missing: Annotated[str | None, option("error (the default) or drop.")] = None,
    encoding: Annotated[str | None, option("The table's text encoding.")] = None,
    seed: Annotated[int | None, option("Reproduces a fit on the same CPU.")] = None,
    sampler: Annotated[str | None, option("hmc (the default), gibbs or nuts.")] = None,
    chains: Annotated[int | None, option("By default, chosen for the device.")] = None,
    ess: Annotated[float | None, option("The effective sample size to reach (400).")] = None,
    draws: Annotated[int | None, option("A fixed number of draws for each chain instead.")] = None,
    checkpoint: Annotated[Path | None, option("The folder to resume from; by default, in --out.")] = None,
    distributed: Annotated[
        str | None, option("For several hosts: auto, or HOST:PORT,PROCESSES,INDEX.")
    ] = None,
    progress: Annotated[bool, typer.Option(help="Show progress on standard error.")] = True,
    report: Report = True,
) -> None:
    """Fit a model. Options take the place of a config's values."""
    model_options = {
        "formula": formula,
        "intervals": parsing.intervals(intervals),
        "model": family,
        "clock": clock,
        "evolution": evolution,
        "graph": graph and graph.expanduser().absolute(),  # from here, not from the config's folder
        "graph_label": graph_label,
        "graph_regions": graph_regions and graph_regions.expanduser().absolute(),
        "id": subject,
        "weights": weights,
        "background": background,
        "ties": ties,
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
    tables = {
        "fit": parsing.given(fit_options),
        "priors": parsing.pairs(prior, "--prior", "age=normal(0, 1)"),
    }
    config = job.read_config(source, parsing.given(model_options), tables)
    model = job.build_model(config, job.data_of(config))
    job.check_folder(out, [source, *job.inputs_of(config)])
    job.configure_jax()
    leads = job.join_hosts(distributed) if distributed else True
    result = job.run_fit(model, config, out, progress and leads)
    if leads:
        files = [*job.write_results(result, out)]
        print(f"{result}\n", flush=True)
        if report and (problem := job.write_report(result, out)):
            print(problem, file=sys.stderr)
        elif report:
            files.append(out / job.REPORT_FILE)
        print(f"Wrote {listing(files)}.")
    raise typer.Exit(0 if result.converged else UNCONVERGED)


@app.command()
def batch(
    configs: Annotated[list[Path], typer.Argument(help="TOML configs, as for `fit`.")],
    out: Annotated[Path, option("The folder for status.csv, and a folder for each fit.")],
    by: Annotated[str | None, option("Fit each level of this column separately.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, max=256, help="By default, one for each GPU.")] = None,
    report: Report = True,
) -> None:
    """Run many fits. A rerun skips those that finished, and resumes those that did not."""
    from jaxsurv.cli.batch import run_batch

    table = run_batch({path: job.read_config(path, {}, {}) for path in configs}, by, out, workers, report)
    print(table.drop(columns="message").to_string(index=False, na_rep=""))
    for name, message in table.loc[table["message"] != "", ["fit", "message"]].to_numpy():
        print(f"\n{name}: {message}")
    codes = {"failed": FAILED, "bad input": BAD_INPUT, "unconverged": UNCONVERGED}
    raise typer.Exit(next((code for status, code in codes.items() if status in set(table["status"])), 0))


for command in (saved.summary, saved.predict, saved.compare, saved.report):
    app.command()(command)


@app.command()
def simulate(
    out: Annotated[Path, option("The CSV or Parquet file to write.")],
    config: Annotated[Path | None, typer.Argument(help="A TOML file of js.simulate's arguments.")] = None,
    n: Annotated[int | None, option("How many subjects.")] = None,
    seed: Annotated[int | None, option("Makes the draw repeatable.")] = None,
    truth: Annotated[Path | None, option("A JSON file for the true parameters.")] = None,
) -> None:
    """Draw data from the dynamic model, and print the formula that fits them."""
    check_distinct([out, truth], [config])
    options = (read_toml(config) if config else {}) | parsing.given({"n": n, "seed": seed})
    checked = SimulationOptions.check(options, f"{config}: " if config else "")
    simulation = js.simulate(**checked.model_dump())
    with replacing(out):
        if out.suffix.lower() == ".parquet":
            with atomic(out) as scratch:
                simulation.data.to_parquet(scratch)
        else:
            write_table(simulation.data, out)
    if truth:
        values = simulation.truth | {"cuts": simulation.cuts}
        with replacing(truth), atomic(truth) as scratch:
            scratch.write_text(json.dumps(values, default=np.ndarray.tolist))
    print(simulation.formula)


def main() -> None:
    warnings.simplefilter("ignore", js.ConvergenceWarning)  # the output itself says so
    try:
        app(prog_name="jaxsurv")
    except (js.InputError, OSError) as error:
        print(f"Error: {getattr(error, 'strerror', None) or error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, js.InputError) else FAILED)
