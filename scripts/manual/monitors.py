"""Blocks and the picture of docs/monitors.md, from benchmarks/monitors.py."""

from dataclasses import replace

import pandas as pd
from matplotlib.figure import Figure

import jetsc
from jetsc.datasets import make_demo_recordings
from scripts.manual.files import Files
from scripts.manual.pages import Block

_MODELS = {
    "monitor": "jetsc's monitor",
    "minirocket": "sliding MiniRocket",
    "boosting": "sliding boosting",
}
_BUDGETS = {"0.25": "¼", "1": "1", "4": "4"}


def accuracy(files: Files) -> list[Block]:
    ours = files.benchmark("monitors_accuracy")
    rows = pd.concat([ours, files.benchmark("monitors_rivals")]).replace({"model": _MODELS})
    rows = rows.assign(dataset=rows.dataset.str.upper()).sort_values("dataset", kind="stable")
    means = rows.groupby(["dataset", "model"], sort=False).mean()
    names = {"accuracy": "accuracy", "macro_f1": "macro F1", "f1": "F1 of faults"}
    table = means[["window"]].astype(int).join(means[list(names)].rename(columns=names))
    for times, name in _BUDGETS.items():
        waits, found = means[f"wait_{times}"], means[f"found_{times}"] / means.events
        cells = (f"{wait:.0f} ({share:.0%})" for wait, share in zip(waits, found, strict=True))
        table[f"wait (found) at {name}"] = pd.Series(cells, means.index).where(waits.notna())
    about = (
        f"The monitor's rows are means of {ours.seed.nunique()} seeds. Waits are in samples, at "
        f"{', '.join(_BUDGETS.values())} false alarms in 50 of the monitor's windows."
    )
    return [about, table]


def budgets(files: Files) -> pd.DataFrame:
    rows = files.benchmark("monitors_budgets")
    rows["allowed"] = rows.budget * rows.quiet_samples / rows.per
    rows["budget"] = [f"{n:g} in {per:,}" for n, per in zip(rows.budget, rows.per, strict=True)]
    cells = rows.assign(dataset=rows.dataset.str.upper()).groupby(["dataset", "budget"], sort=False)

    def each(column: str) -> pd.Series:
        return cells[column].agg(
            lambda seeds: ", ".join(map("{:.0f}".format, seeds)).replace("nan", "none")
        )

    return pd.DataFrame(
        {
            "supported": cells.supported.all().map({True: "yes", False: "no"}),
            "false alarms allowed": cells.allowed.mean().map("{:.1f}".format),
            "raised, by seed": each("false_alarms"),
            "events": cells.events.first(),
            "found": each("found"),
            "repeats": each("repeats"),
            "delay": each("delay"),
        }
    )


def long_runs(files: Files) -> list[Block]:
    rows = files.benchmark("monitors_long_runs")
    quiet, faults = rows[rows.fault == "normal"], rows[rows.fault != "normal"]
    cells = faults.assign(size=faults["size"].map("{:.1f}".format)).groupby(
        ["fault", "size"], sort=False
    )
    table = pd.DataFrame(
        {
            "faults": cells.events.sum(),
            "found": cells.found.sum(),
            "alarm on for": cells.on.mean().map("{:.0%}".format),
            "repeats": cells.repeats.sum(),
            "samples until `over`": cells.lingers.mean().map("{:.0f}".format),
        }
    )
    rates = ", ".join(map("{:.2f}".format, quiet.rate))
    return [table, f"With no fault, the false alarms an hour were {rates}, by seed."]


def speed(files: Files) -> Block | list[Block]:
    rows = files.benchmark("monitors_speed").set_index("dataset").rename(index=str.upper)
    machine = files.benchmark("machines").set_index("part").hardware["monitors_speed"]
    names = {
        "recording": "monitor, one recording",
        "streams": "monitor, 1,000 streams",
        "minirocket_10000": "sliding MiniRocket",
        "minirocket_2100": "the same with 2,100 features",
    }
    table = rows[list(names)].rename(columns=names).map("{:,.0f}".format)
    table["speed-up"] = (rows.recording / rows.minirocket_10000).map("{:.0f}".format)
    return [f"Samples a second, with an answer at each, on {machine}:", table]


def endurance(files: Files) -> str:
    rows = files.benchmark("monitors_endurance")
    stream = rows[rows.trial == "stream"].iloc[0]
    once, many = (fit for _, fit in rows[rows.trial == "fit"].iterrows())
    return (
        f"After {stream.samples:,} samples of one SKAB recording over and over, a stream's "
        f"probabilities were within {stream.drift:.0e} of a batch's 2,000th lap. Its state was "
        f"{stream.state_bytes:,.0f} bytes throughout, and the process's memory changed by "
        f"{stream.growth_mb:.1f} MB. Fitting to HAPT's {once.samples:,} samples peaked at "
        f"{once.peak_mb:,.0f} MB, and to {many.copies:.0f} times as many at "
        f"{many.peak_mb:,.0f} MB, not counting the extra recordings."
    )


def picture() -> Figure:
    """The tutorial's."""
    train, test = make_demo_recordings()
    assert test.y is not None
    monitor = jetsc.fit_monitor(train.x, train.y, budget=jetsc.Budget(1, per=3600))
    monitor = replace(monitor, channel_names=train.channels)
    return jetsc.plots.plot_recording(monitor, test.x[0], test.y[0])
