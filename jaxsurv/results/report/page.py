"""Putting the report's sections into its template."""

import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jaxsurv.errors import ConvergenceWarning, InputError
from jaxsurv.files import atomic
from jaxsurv.results.report import checked_path
from jaxsurv.results.report.sections import Sections

# The browser sets the figures' text, so any script that it has a font for is shown.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "jaxsurv", "font.size": 9.5}


def write_report(fit: Any, path: object, title: str | None, units: Mapping[str, str]) -> Path:
    import jinja2
    from matplotlib import style

    target, sections = checked_path(path), Sections(fit, fit.plot.units(units))
    if not target.parent.is_dir():
        raise InputError(f"There is no folder {target.parent}.")
    fit._warn(stacklevel=4)
    with style.context(["default", _STYLE]), warnings.catch_warnings():  # type: ignore[list-item]
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        content = sections.all()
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
