"""Blocks from the results of `python -m benchmarks`."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from scripts.manual.files import Files
from scripts.manual.pages import Block, in_order

_HEADLINE_LENGTH = 300


def headline(files: Files) -> list[Block]:
    parts = ["fit", "streams", "prefixes", "step", "race"]
    hardware = files.benchmark("machines").set_index("part").hardware[parts].unique()
    rows = [*_rocket_headlines(files), *_network_headlines(files)]
    table = pd.DataFrame(rows, columns=["job", "time", "against", "times faster"])
    return [f"Timed on {'; '.join(hardware)}:", table]


def machines(files: Files) -> pd.DataFrame:
    rows = files.benchmark("machines")
    rows["JAX"] = rows.device + ", " + rows.precision + " precision"
    table = rows.groupby(["hardware", "JAX", "versions"], as_index=False).agg(
        parts=("part", ", ".join), gflops=("gflops", _range)
    )
    table = table[["parts", "hardware", "JAX", "gflops", "versions"]]
    return table.rename(columns={"gflops": "GFLOP/s on a large matrix product"})


def step(files: Files) -> pd.DataFrame:
    rows = files.benchmark("step")
    table = rows.pivot_table("ms", "length", "system", sort=False)
    table["speed-up"] = rows.query("system == 'jetsc'").set_index("length")["speed-up"]
    return _rounded(table)


def prefixes(files: Files) -> pd.DataFrame:
    rows, keys = files.benchmark("prefixes"), ["model", "length"]
    times = rows.pivot_table("ms", keys, "method", sort=False)
    ratios = rows.pivot_table("ratio", keys, "method", sort=False)
    names = {
        "single pass": "cost in single passes",
        "plain vmap": "speed-up on `vmap`",
        "PyTorch": "speed-up on PyTorch",
    }
    return _rounded(times.join(ratios.rename(columns=names)))


def streams(files: Files) -> pd.DataFrame:
    return _rounded(in_order(files.benchmark("streams"), "system"))


def lines(files: Files) -> pd.DataFrame:
    return _rounded(in_order(files.benchmark("lines")))


def reading(files: Files) -> pd.DataFrame:
    return _rounded(files.benchmark("reading"))


def scaling(files: Files) -> pd.DataFrame:
    table = files.benchmark("scaling")[["model", "cases", "length", "ms", "ratio", "peak MB"]]
    return _rounded(in_order(table))


def cache(files: Files) -> pd.DataFrame:
    return _rounded(files.benchmark("cache"))


def early(files: Files) -> pd.DataFrame:
    return _rounded(in_order(files.benchmark("early")))


def startup(files: Files) -> pd.DataFrame:
    return _rounded(in_order(files.benchmark("startup")))


def channels(files: Files) -> pd.DataFrame:
    return _rounded(in_order(files.benchmark("channels")))


def export(files: Files) -> pd.DataFrame:
    return _rounded(in_order(files.benchmark("export")))


def features(files: Files) -> pd.DataFrame:
    return _rounded(files.benchmark("features"))


def commits(files: Files) -> list[Block]:
    rows = files.benchmark("commits")
    costs = _rounded(rows[["seconds", "speed-up", "compiled", "peak MB"]])
    accuracy = rows[["HM", "prefix AUC", "full-length error"]]
    table = rows[["models", "commit"]].map("`{}`".format).join([rows.sets, costs, accuracy])
    return [f"Timed on {'; '.join(rows.hardware.unique())}:", table]


def programs(files: Files) -> pd.DataFrame:
    """A column for each model."""
    table = in_order(files.benchmark("programs")).set_index("model").T
    return table.map("{:,.0f}".format, na_action="ignore").rename_axis("for the archive")


def memory(files: Files) -> pd.DataFrame:
    return _rounded(files.benchmark("memory"))


def race(files: Files) -> pd.DataFrame:
    rows = files.benchmark("race")
    table = rows[["set", "system", "prefix AUC"]].join(_rounded(rows[["seconds", "compile s"]]))
    return table.assign(**{"speed-up": _race_speed_ups(rows)})


def fit(files: Files) -> pd.DataFrame:
    table = files.benchmark("fit").set_index("set")[["CausalRocket", "baseline"]]
    table.loc["total"] = table.sum()
    return _rounded(table.assign(**{"speed-up": table.baseline / table.CausalRocket}))


def sweeps(files: Files) -> pd.DataFrame:
    rows = files.benchmark("sweeps")
    columns = {
        "options": rows.options.map("`{}`".format),
        "sets": rows.sets,
        "minutes": (rows.seconds / 60).map("{:.0f}".format),
        "programs compiled": rows.compiled,
        "peak GB": (rows["peak MB"] / 1000).map("{:.1f}".format),
        "hardware": rows.hardware,
    }
    return pd.DataFrame(columns)


def _rocket_headlines(files: Files) -> list[tuple[str, ...]]:
    fits = files.benchmark("fit")
    tick = files.benchmark("streams").set_index("system").loc["rocket"]
    return [
        (
            f"CausalRocket fits {len(fits)} sets, compilation included",
            f"{_figure(fits.CausalRocket.sum())} s",
            "the MiniRocket baseline",
            _ratio(fits.baseline.sum() / fits.CausalRocket.sum()),
        ),
        (
            "its tick of 100 live streams",
            f"{_figure(tick['median ms'])} ms",
            "rerunning MiniRocket",
            _ratio(tick["speed-up"]),
        ),
    ]


def _network_headlines(files: Files) -> list[tuple[str, ...]]:
    scoring = files.benchmark("prefixes").query("model == 'convnet-paper'")
    scoring = scoring[scoring.length == _HEADLINE_LENGTH].set_index("method")
    steps = files.benchmark("step").query("system == 'jetsc'")
    fits = files.benchmark("race").query("system == 'jetsc, default'")
    return [
        (
            f"the paper's network scores every prefix of {_HEADLINE_LENGTH} samples",
            f"{_figure(scoring.ms['every prefix'])} ms",
            "a plain `vmap` / a PyTorch pass for each",
            _listed(map(_ratio, scoring.ratio[["plain vmap", "PyTorch"]])),
        ),
        (
            f"its training step, at lengths {_listed(steps.length)}",
            f"{_listed(map(_figure, steps.ms))} ms",
            "PyTorch's best",
            _listed(map(_ratio, steps["speed-up"])),
        ),
        (
            f"the default EA-ConvNet fits {_listed(fits['set'])}",
            f"{_listed(map(_figure, fits.seconds))} s",
            "the paper's recipe in PyTorch, to the same validation score",
            _listed(_race_speed_ups(fits)),
        ),
    ]


def _race_speed_ups(rows: pd.DataFrame) -> pd.Series:
    """Where PyTorch never reached our score, a lower bound, rounded down."""
    ratios = rows["speed-up"]
    bounds = (np.floor(10 * ratios) / 10).map("over {:.1f}".format)
    return ratios.map(_ratio, na_action="ignore").mask(rows.equalled.eq(False), bounds)


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    """With `_figure` in each column of measurements."""
    return table.assign(**table.select_dtypes("number").map(_figure, na_action="ignore"))


def _figure(value: float) -> str:
    """A whole number, or three significant figures."""
    whole = isinstance(value, int) or value >= 99.95
    return f"{value:,.0f}" if whole else f"{value:#.3g}"


def _ratio(value: float) -> str:
    if pd.isna(value):
        return "unmeasured"
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"


def _range(values: pd.Series) -> str:
    return " to ".join(dict.fromkeys(map(_figure, (values.min(), values.max()))))


def _listed(values: Iterable[object]) -> str:
    return " / ".join(map(str, values))
