"""The README's figure: python -m benchmarks.figure [FIT]"""

import argparse
import io
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

import jaxsurv as js
from jaxsurv.cli import job

ROOT = Path(__file__).parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fit", nargs="?", help="a saved fit of configs/leukemia.toml; by default it is made")
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "leukemia.png")
    options = parser.parse_args()
    config = job.read_config(ROOT / "configs" / "leukemia.toml", {}, {})
    fit = js.load(options.fit) if options.fit else job.build_model(config, job.data_of(config)).fit(seed=1)

    plot = fit.plot.units({"time": "days", "age": "years"})
    figure = Figure((11, 3.4), layout="constrained")
    effect, curves, places = figure.subplots(1, 3, width_ratios=[1, 1, 0.95])
    plot.effect("age", effect, ratio=True, per=10)
    plot.standardize(range(0, 1826, 25), curves, contrast={"age": [40, 60, 80]})
    plot.survival_map(365, places)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
        options.out, optimize=True
    )


if __name__ == "__main__":
    main()
