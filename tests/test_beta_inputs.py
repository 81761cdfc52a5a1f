"""What the beta-process model accepts and refuses, its config, and its manual page."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from beta_reference import simulate

import jaxsurv as js
from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.cli import job
from jaxsurv.spec.config import FitConfig

ROOT = Path(__file__).parents[1]
DATA = pd.DataFrame(
    {
        "a": [0, 1, 0, 2, 0.5],
        "b": [1, 3, 4, 5, 6],
        "d": [1, 1, 0, 1, 0],
        "x": [1, 9, 2, 3, 5],
        "z": [0, 1, 0, 0, 0],
    }
)


def build(terms="x", data=DATA, **options):
    return js.BetaProcessModel(f"Surv(a, b, d) ~ {terms}", data, **options)


@pytest.mark.parametrize(
    "term", ["tv(z)", "frailty()", "gp(z, x)", "strata(z)", "offset(z)", "icar(z)", "bym2(z)", "frailty(z)"]
)
def test_unsupported_terms_are_refused_by_name(term):
    with pytest.raises(js.InputError, match=rf"`{term.partition('(')[0]}\("):
        build(f"x + {term}")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": [0, 4, 0, 2, 0]}, "stop `b` is before the start `a` in row 1"),
        ({"a": [0, 3, 0, 2, 0]}, "no time at risk: `a` equals `b` in row 1"),
        ({"a": [0, 1, -1, 2, 0]}, "`a` is negative in row 2"),
        ({"a": [0, 1, np.nan, 2, 0]}, "`a` has 1"),
        ({"a": [0, 1, 4, 2, 0], "x": [1, 1, 2, 1, 1]}, "`x` is constant"),
    ],
)
def test_bad_entries(columns, message):
    with pytest.raises(js.InputError, match=message):
        build(data=DATA.assign(**columns))


def test_an_event_at_zero_comes_before_every_entry():
    study = build(data=DATA.assign(b=[0, 3, 4, 5, 6])).definition.study
    assert study.time[0] == 0.25 and study.start.tolist() == DATA["a"].tolist()
    assert js.BetaProcessModel("Surv(b, d) ~ a", DATA).definition.study.start is None


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("x", {"link": "logit"}, "Did you mean `logistic`"),
        ("x", {"kappa": 1}, "`kappa` belongs to"),
        ("x", {"link": "kappa", "kappa": "one"}, "`kappa` must be a number"),
        ("1", {"link": "kappa"}, "no `kappa` to learn"),
        ("x", {"link": "exp", "intercept": True}, "rescales the baseline"),
        ("x", {"intercept": "yes"}, "true or false"),
        ("x", {"centre": {"xx": 1}}, "Did you mean `x`"),
        ("x", {"centre": {"x": np.nan}}, "finite number"),
        *[
            ("x", {"concentration": c}, "`concentration` must")
            for c in (0, np.nan, True, None, [1], 1e30, "decay(1)")
        ],
        ("x", {"concentration": "piecewise(1, 5, 2, 4, 3)"}, "must increase"),
        ("x", {"concentration": "__import__('os')"}, "`concentration` must be"),
        ("x", {"prior_hazard": np.sqrt}, "`prior_hazard` must be"),
        ("x", {"prior_hazard": {"times": [1, 2], "values": [2, 1]}}, "rising strictly"),
        ("x", {"prior_hazard": "weibull(20, 0.01)"}, "time unit"),
        ("x", {"priors": {"kappa": "uniform(0, 1)"}}, "no `kappa`"),
        ("x", {"priors": {"x": "exponential(1)"}}, "must be one of"),
        ("x", {"link": "kappa", "priors": {"kappa": "half_cauchy(1)"}}, "99.9% below 10"),
        ("x", {"priors": "flat"}, "`priors` must be"),
        ("x", {"priors": "jeffreys", "intercept": True}, "With an intercept.*improper"),
        ("x", {"priors": "jeffreys", "centre": False}, "improper.*convex hull"),
        ("x", {"priors": "jeffreys", "centre": {"x": 1}}, "improper.*convex hull"),
        ("x + z", {"priors": "jeffreys", "centre": {"x": 5}}, "improper.*convex hull"),
        ("x", {"priors": "jeffreys", "link": "exp"}, 'needs `link="logistic"`'),
        ("x", {"priors": {"coefficients": "jeffreys", "x": "normal(0, 1)"}}, "joint"),
    ],
)
def test_bad_options(terms, options, message):
    with pytest.raises(js.InputError, match=message):
        build(terms, **options)


def test_what_gibbs_cannot_do():
    with pytest.raises(js.InputError, match="logistic"):
        build(link="exp").fit(sampler="gibbs", progress=False)
    with pytest.raises(js.InputError, match="every pair"):
        js.BetaProcessModel(*simulate(10_000)).fit(sampler="gibbs", progress=False)


@pytest.mark.parametrize(
    "options",
    [
        {"priors": "jeffreys", "concentration": "dirichlet(0.1)", "prior_hazard": "weibull(1.5, 3)"},
        {"link": "kappa", "intercept": True, "centre": False, "priors": {"kappa": "gamma(2, 3)"}},
        {
            "concentration": "piecewise(1, 2.5, 3)",
            "prior_hazard": {"times": [0, 1, 3], "values": [0, 0.1, 1]},
        },
        {"link": "exp", "concentration": "2.5", "prior_hazard": "weibull(1, 3)"},
    ],
)
def test_a_definition_survives_json(options):
    model = build(**options)
    first = model.definition
    second = BetaDefinition.from_dict(json.loads(json.dumps(first.to_dict())), first.study.frame)
    assert (second.process, second.priors, second.shapes) == (first.process, first.priors, first.shapes)
    assert np.array_equal(second.x, first.x) and "Beta process" in repr(model)
    assert build(**options | {"priors": model.priors}).priors == model.priors


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"link": "exp"}, '`link` is an option of `model = "beta_process"`'),
        ({"model": "beta_process", "intervals": 5}, '`intervals` is an option of `model = "dynamic"`'),
        ({"model": "beta_process", "evolution": "full"}, "`evolution` is an option"),
        ({"model": "beta-process"}, "Did you mean `beta_process`"),
    ],
)
def test_each_family_refuses_the_keys_of_the_other(values, message):
    with pytest.raises(js.InputError, match=message):
        FitConfig.check({"formula": "", "dataset": "melanoma"} | values)


def test_the_melanoma_config(tmp_path):
    config = job.read_config(ROOT / "configs" / "melanoma.toml", {"concentration": "1000"}, {})
    assert config.model_options == {"link": "logistic", "concentration": "1000"}
    model = job.build_model(config, job.data_of(config))
    job.write_results(job.run_fit(model, config, tmp_path, progress=False), tmp_path)
    assert pd.read_csv(tmp_path / "summary.csv")["mean"].item() == pytest.approx(0.8347, abs=0.01)


def test_the_manual_page(tmp_path, monkeypatch):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "beta-process.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
    assert len(figures) == 5
    for figure in figures:
        figure.canvas.draw()
        assert figure.axes[0].get_xlabel() and figure.axes[0].get_legend()
    pyplot.close("all")
