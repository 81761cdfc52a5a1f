"""Putting the report's sections into its template."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jaxsurv.errors import ConvergenceWarning, InputError
from jaxsurv.files import atomic
from jaxsurv.results.report import checked_path
from jaxsurv.results.report.blocks import Block, Note, Picture
from jaxsurv.results.report.computed import Computed
from jaxsurv.results.report.recorded import Recorded

# The browser sets the figures' text, so any script that it has a font for is shown.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "jaxsurv", "font.size": 9.5}
_ORDER = "Data Model Convergence Effects Survival Places Groups Hyperparameters Checks Versions"


def write_report(fit: Any, path: object, title: str | None, units: Mapping[str, str]) -> Path:
    import jinja2

    target, plot = checked_path(path), fit.plot.units(units)
    if not target.parent.is_dir():
        raise InputError(f"There is no folder {target.parent}.")
    fit._warn(stacklevel=4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        content = sections(fit, plot)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxsurv.results.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        title=title or "Survival analysis",
        formula=fit.definition.formula.text,
        converged=fit.converged,
        verdict=fit.verdict,
        sections=content,
        version=version("jaxsurv"),
    )
    with atomic(target) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
    return target


def sections(fit: Any, plot: Any) -> dict[str, list[Block]]:
    """One thread compiles and computes while this one draws. Matplotlib is used from this one only."""
    worker = ThreadPoolExecutor(1)
    try:
        later = {name: worker.submit(_blocks, part) for name, part in Computed(fit, plot).parts.items()}
        from matplotlib import style

        with style.context(["default", _STYLE]):  # type: ignore[list-item]
            found = {name: _drawn(_blocks(part)) for name, part in Recorded(fit, plot).parts.items()}
            found |= {name: _drawn(future.result()) for name, future in later.items()}
    finally:
        worker.shutdown(cancel_futures=True)
    return {name: found[name] for name in _ORDER.split() if found[name]}


def _blocks(part: Callable[[], Iterator[Block]]) -> list[Block]:
    """A fit can lack what a table needs, as when its kernel is not registered. The page then says so."""
    blocks: list[Block] = []
    try:
        for block in part():
            blocks.append(block)
    except InputError as error:
        blocks.append(Note(f"Part of this section is missing. {error}"))
    return blocks


def _drawn(blocks: list[Block]) -> list[Block]:
    return [block.drawn() if isinstance(block, Picture) else block for block in blocks]
