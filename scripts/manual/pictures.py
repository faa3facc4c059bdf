"""The manual's pictures: those drawn from result files, and those that show a fitted model."""

import sys

from scripts import figure3, sinn_prototypes, tradeoff
from scripts.common import figures
from scripts.common.experiment import Experiment
from scripts.manual import monitors, rules
from scripts.manual.files import Files

FROM_RESULTS = {
    "figure2": figures.draw_figure2,
    "figure4": figures.draw_figure4,
    "figure5": figures.draw_figure5,
}
OF_MODELS = (tradeoff, figure3, sinn_prototypes)


def draw(files: Files) -> None:
    figures.write_png(rules.picture(files.result("rules")), files.results / "rules.png")
    for name, drawing in FROM_RESULTS.items():
        try:
            tables = files.result(name), files.result(f"{name}_curves")
        except FileNotFoundError as error:
            remedy = f"`python -m scripts.{name}` writes it"
            print(f"{name}.png is not redrawn: no {error.filename}; {remedy}", file=sys.stderr)
            continue
        figures.write_png(drawing(*tables), files.results / f"{name}.png")


def refit(files: Files, data_dir: str | None) -> None:
    """Fit the pictured models, and draw them."""
    options = ["--out", str(files.results), *(["--data-dir", data_dir] if data_dir else [])]
    for script in OF_MODELS:
        script.run(Experiment(script.parser.parse_args(options)))
    figures.write_png(monitors.picture(), files.results / "monitor.png")
