"""The commands that work on saved fits."""

import inspect
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer

import jaxsurv as js
from jaxsurv.cli import job, parsing
from jaxsurv.cli.outputs import check_distinct, make_parent
from jaxsurv.cli.parsing import option
from jaxsurv.data.table import read_table
from jaxsurv.errors import check_choice, quoted
from jaxsurv.files import spreadsheet_safe, write_table
from jaxsurv.results.report import checked_path
from jaxsurv.results.tables import as_text

SavedFit = Annotated[Path, typer.Argument(help="A saved fit, or the folder that holds fit.nc.")]
QUANTITIES = (
    "survival",
    "hazard",
    "cumulative-hazard",
    "rmst",
    "quantile",
    "hazard-ratio",
    "standardize",
    "field",
    "regions",
    "effect",
    "variation",
    "median-residual-life",
    "relative-risk",
)
_TABLE_ARGUMENTS = ("new", "points", "population")  # what each method calls the table


def summary(
    path: SavedFit,
    full: Annotated[bool, typer.Option("--full", help="Show every interval of each path.")] = False,
) -> None:
    """Print a saved fit."""
    fit = js.load(_fit_file(path))
    print(f"{fit.verdict}.\n{as_text(fit.summary())}" if full else fit)
    raise typer.Exit(0 if fit.converged else job.UNCONVERGED)


def predict(
    path: SavedFit,
    table: Annotated[
        Path | None, typer.Argument(help="A table: the subjects, the field's places, or the population.")
    ] = None,
    what: Annotated[str, option(f"{', '.join(QUANTITIES)}. The first is the default.")] = "survival",
    out: Annotated[Path | None, option("A .csv or .geojson file; by default, CSV is printed.")] = None,
    times: Annotated[str | None, option("Such as 30,365.")] = None,
    given: Annotated[float | None, option("For those alive at this time.")] = None,
    entry: Annotated[float | None, option("When the frailty has its fitted distribution.")] = None,
    frailty: Annotated[str | None, option("marginal or conditional.")] = None,
    keep: Annotated[list[str] | None, option("A column of the table to copy, such as an id.")] = None,
    probabilities: Annotated[str | None, option("For quantile: such as 0.25,0.5.")] = None,
    horizon: Annotated[float | None, option("For quantile: how far to look.")] = None,
    reference: Annotated[list[str] | None, option("For hazard-ratio: such as sex=0. Repeatable.")] = None,
    name: Annotated[str | None, option("For effect: its name.")] = None,
    term: Annotated[str | None, option("For field and regions: which one, if there are several.")] = None,
    threshold: Annotated[float | None, option("For field and regions: of the exceedance (0).")] = None,
    centred: Annotated[bool, option("For field and regions: less their mean.", "--centred")] = False,
    grid: Annotated[int | None, option("Cells along a map's longer side (60).")] = None,
    quantity: Annotated[str | None, option("For standardize: survival (the default) or rmst.")] = None,
    by: Annotated[str | None, option("For standardize: put everyone at each level, or `place`.")] = None,
    places: Annotated[Path | None, option("For standardize: a table of places to put everyone at.")] = None,
    within: Annotated[str | None, option("For standardize: average inside this column's groups.")] = None,
    contrast: Annotated[list[str] | None, option("For standardize: such as sex=0,1. Repeatable.")] = None,
    weights: Annotated[str | None, option("For standardize: the population's column of weights.")] = None,
    draws: Annotated[int | None, option("How many posterior draws to use.")] = None,
) -> None:
    """Predict from a saved fit: curves for new subjects, maps, or standardised survival."""
    check_choice("--what", what := what.replace("_", "-"), QUANTITIES)
    if out and out.suffix.lower() not in (".csv", ".geojson"):
        raise js.InputError(f"--out must end in .csv or .geojson, and it is {out}.")
    if by and places:
        raise js.InputError("Give --by or --places, not both.")
    check_distinct([out], [source := _fit_file(path), table, places])
    options = parsing.given(
        {
            "times": parsing.numbers(times, "--times"),
            "probabilities": parsing.numbers(probabilities, "--probabilities"),
            "reference": parsing.pairs(reference, "--reference", "sex=0") or None,
            "contrast": parsing.pairs(contrast, "--contrast", "sex=0,1") or None,
            "by": by or places,
            "centred": centred or None,
        }
        | {"given": given, "frailty": frailty, "horizon": horizon, "name": name, "term": term, "grid": grid}
        | {"entry": entry}
        | {"threshold": threshold, "quantity": quantity, "within": within, "weights": weights, "draws": draws}
    )
    fit = js.load(source)
    method = _method(fit, what, table, options)
    kept = _kept_columns(table, keep, what) if keep else None
    job.configure_jax()
    result = method(**options)
    if kept is not None:
        result = _with_columns(result, kept)
    if not fit.converged:
        result["converged"] = False
    if out:
        make_parent(out)
        fit.export(result, out)  # type: ignore[attr-defined]
        print(f"Wrote {out}.")
    else:
        spreadsheet_safe(result).to_csv(sys.stdout, index=False, lineterminator="\n")
    _finish({str(path): fit})


def compare(
    paths: Annotated[list[Path], typer.Argument(help="Saved fits to the same rows, or their folders.")],
    out: Annotated[Path | None, option("A CSV file for the table.")] = None,
) -> None:
    """Rank saved fits by leave-one-out prediction, with WAIC and DIC beside it."""
    files = [_fit_file(path) for path in paths]
    if len({file.resolve() for file in files}) < max(len(files), 2):
        raise js.InputError("Give at least two fits, each once.")
    check_distinct([out], files)
    stems = [file.resolve().parent.name if file.name == job.FIT_FILE else file.stem for file in files]
    names = [
        stem if Counter(stems)[stem] == 1 else str(path) for stem, path in zip(stems, paths, strict=True)
    ]
    fits = {name: js.load(file) for name, file in zip(names, files, strict=True)}
    job.configure_jax()
    table = js.compare(fits)
    print(table.to_string(float_format="{:.2f}".format))
    if out:
        make_parent(out)
        write_table(table.assign(converged=[fits[name].converged for name in table.index]).reset_index(), out)
    _finish(fits)


def report(
    path: SavedFit,
    out: Annotated[Path | None, option("The HTML file; by default, beside the fit.")] = None,
    title: Annotated[str | None, option("The page's title.")] = None,
    unit: Annotated[list[str] | None, option("A column's unit, such as time=days. Repeatable.")] = None,
) -> None:
    """Write a saved fit's report: one HTML page."""
    source, units = _fit_file(path), parsing.pairs(unit, "--unit", "time=days")
    beside = source.with_name(job.REPORT_FILE) if source.name == job.FIT_FILE else source.with_suffix(".html")
    check_distinct([target := out or beside], [source])
    checked_path(target)
    fit = js.load(source)
    make_parent(target)
    job.configure_jax()
    if not out:
        job.keep_foreign_page(target)
    fit.report(target, title=title, units=units)
    print(f"Wrote {target}.")
    _finish({str(path): fit})


def _fit_file(path: Path) -> Path:
    path = path.expanduser()
    return path / job.FIT_FILE if path.is_dir() else path


def _finish(fits: dict[str, js.Fit]) -> None:
    for name, fit in fits.items():
        if not fit.converged:
            print(f"{name}: {fit.verdict}.", file=sys.stderr)
    raise typer.Exit(0 if all(fit.converged for fit in fits.values()) else job.UNCONVERGED)


def _method(fit: Any, what: str, table: Path | None, options: dict[str, Any]) -> Any:
    """The fit's method for `what`. Checks `options` against it, and completes them in place."""
    method = getattr(fit, "field" if what == "regions" else what.replace("-", "_"), None)
    if method is None:
        family = fit.definition.family.replace("_", "-")
        raise js.InputError(f"A fit of the {family} model has no {what}. See --help for the others.")
    if what == "regions":
        groups = sorted(fit.definition.formula.groups, key=lambda term: not term.areal)
        if not (terms := [term.name for term in groups]):
            raise js.InputError("The model has no regions: no `icar()`, `bym2()` or `frailty(g)` term.")
        check_choice("--term", options.setdefault("term", terms[0]), terms)
    parameters = inspect.signature(method).parameters
    for key in options.keys() - parameters.keys():
        raise js.InputError(f"--{key} does not apply to --what {what}.")
    if table:
        if not (names := [key for key in _TABLE_ARGUMENTS if key in parameters]):
            raise js.InputError(f"--what {what} takes no table. Leave {table} out.")
        options[names[0]] = table
    for key, parameter in parameters.items():
        needed = parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        if needed and key not in options:
            lacking = "a table of subjects, after the fit" if key in _TABLE_ARGUMENTS else f"--{key}"
            raise js.InputError(f"--what {what} needs {lacking}.")
    frame = fit.definition.study.frame
    for column, text in options.get("reference", {}).items():
        options["reference"][column] = _value(frame, column, text)
    for column, text in options.get("contrast", {}).items():
        options["contrast"][column] = [_value(frame, column, part.strip()) for part in text.split(",")]
    return method


def _value(frame: pd.DataFrame, column: str, text: str) -> object:
    """A number if the column holds numbers. A label such as 007 stays as written."""
    check_choice("the column", column, list(frame))
    if frame[column].dtype == "category":
        return text
    if frame[column].dtype == bool and text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        raise js.InputError(f"`{column}` holds numbers, and {text!r:.80} is none.") from None


def _kept_columns(table: Path | None, columns: list[str], what: str) -> pd.DataFrame:
    if table is None or what == "standardize":
        raise js.InputError("--keep copies columns from a table of subjects or places, and there is none.")
    return read_table(table, dict.fromkeys(columns, "label")).frame.reset_index(drop=True)


def _with_columns(result: pd.DataFrame, kept: pd.DataFrame) -> pd.DataFrame:
    if clashes := [name for name in kept if name in result]:
        raise js.InputError(f"--keep names {quoted(clashes)}, which the result has already.")
    rows = result["subject"] if "subject" in result else range(len(result))
    for k, name in enumerate(kept):
        result.insert(k, name, kept[name].to_numpy()[rows])
    return result
