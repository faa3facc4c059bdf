"""Blocks and the picture of docs/monitors.md, from benchmarks/monitors.py."""

from dataclasses import replace

import pandas as pd
from matplotlib.figure import Figure

import jetsc
from jetsc.datasets import make_demo_recordings
from scripts.manual.files import Files
from scripts.manual.pages import Block

_MODELS = {
    "monitor": "monitor",
    "boosting": "boosting",
    "minirocket": "MiniRocket",
    "monitor, no faults": "monitor with no faults",
    "distance": "distance",
    "half-space trees": "half-space trees",
}
_MANY_CLASSES = ["tep", "hapt"]  # These are scored by class, and the others by event.


def _scores(files: Files) -> pd.DataFrame:
    rows = pd.concat([files.benchmark("monitors_accuracy"), files.benchmark("monitors_rivals")])
    return rows.replace({"model": _MODELS})


def _precision(files: Files) -> pd.DataFrame:
    rows = _scores(files).query("dataset not in @_MANY_CLASSES")
    table = rows.pivot_table("average_precision", "dataset", "model")[list(_MODELS.values())]
    table.loc["mean"] = table.mean()
    return table


def precision(files: Files) -> pd.DataFrame:
    return _precision(files).map("{:.2f}".format).rename(columns={"monitor": "monitor with labels"})


def headline(files: Files) -> str:
    table = _precision(files)
    means, (ours, *rivals, unlabelled, distance, trees) = table.loc["mean"], _MODELS.values()
    return (
        f"On {len(table) - 1} sets of real recordings, a monitor's mean average precision is "
        f"{means[ours]:.2f}, and its best rival's {means[[*rivals, distance, trees]].max():.2f}. "
        f"Trained with no faults, it has {means[unlabelled]:.2f}, against "
        f"{means[[distance, trees]].max():.2f}."
    )


def classes(files: Files) -> pd.DataFrame:
    rows = _scores(files).query("dataset in @_MANY_CLASSES").dropna(subset="macro_f1")
    rows = rows[rows.model != _MODELS["monitor, no faults"]].sort_values("dataset", kind="stable")
    table = rows[["dataset", "model", "accuracy", "macro_f1"]]
    return table.rename(columns={"macro_f1": "macro F1"})


def alarms(files: Files) -> list[Block]:
    rows = files.benchmark("monitors_accuracy").query("dataset not in @_MANY_CLASSES")
    rows["fraction"] = rows.detected / rows.events
    labelled, unlabelled = (part for _, part in rows.groupby("model"))
    table = pd.DataFrame(
        {
            "set": labelled.dataset,
            "window": labelled.window,
            "events": labelled.events,
            "detected": labelled.detected,
            "found by name": labelled.found,
            "false alarms": labelled.false_alarms,
            "allowed": labelled.allowed.map("{:.1f}".format),
            "wrongly on": labelled.wrongly_on.map("{:.2f}".format),
        }
    )

    def means(part: pd.DataFrame) -> str:
        within = (part.false_alarms <= 2 * part.allowed).sum()
        return (
            f"{part.fraction.mean():.0%} of events were detected, an alarm was wrongly on for "
            f"{part.wrongly_on.mean():.0%} of the quiet time, and {within} of the {len(part)} sets "
            "had false alarms within twice the budget."
        )

    return [
        table,
        f"As means over the sets, {means(labelled)} With no faults in training, "
        + means(unlabelled),
    ]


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
        f"probabilities were within {stream.drift:.1g} of a batch's. Its state was "
        f"{stream.state_bytes:,.0f} bytes throughout, and the process's memory changed by "
        f"{stream.growth_mb:.1f} MB. Fitting to HAPT's {once.samples:,} samples peaked at "
        f"{once.peak_mb:,.0f} MB, and to {many.copies:.0f} times as many at "
        f"{many.peak_mb:,.0f} MB, not counting the extra recordings."
    )


def picture() -> Figure:
    """The picture of the page's example."""
    train, test = make_demo_recordings()
    assert test.y is not None
    monitor = jetsc.fit_monitor(train.x, train.y, budget=jetsc.Budget(1, per=3600))
    monitor = replace(monitor, channel_names=train.channels)
    return jetsc.plots.plot_recording(monitor, test.x[0], test.y[0])
