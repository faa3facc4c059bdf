"""Wrote the files beside it, with jetsc at commit de3d555. Never run it with a later jetsc.

    cd CHECKOUT_OF_de3d555 && PYTHONPATH=. python THIS_FILE EMPTY_FOLDER

`models/`, `monitors/`, `streams/`, `commands/` and `sweep/` are what a user would have stored.
`answers/` holds the inputs, all generated, and what that commit said of them.
"""

import dataclasses
import json
import runpy
import sys
from pathlib import Path

import numpy as np

import jetsc
from jetsc.datasets import make_demo_recordings
from jetsc.sweep import run_sweep
from tests.command_line import jetsc_command

V1 = runpy.run_path(str(Path(__file__).parents[1] / "v1" / "write.py"))
series, overlong, CASES = V1["series"], V1["overlong"], V1["CASES"]

ROCKET, SINN = jetsc.CausalRocket(features=1000, times=(6, 12, 20)), V1["SINN"]
ENSEMBLE = jetsc.Ensemble((jetsc.CausalRocket(features=500, times=(10, 20), gated=False), SINN))
# name: model, normalisation, ragged, stored rule
FITS = {
    "convnet": (jetsc.EAConvNet(steps=100, pool=2), "global", False, None),
    "sinn": (SINN, "running", True, V1["COSTS"]),
    "rocket": (ROCKET, "global", True, jetsc.BestHarmonicMean()),
    "ensemble": (ENSEMBLE, "running", False, jetsc.ECDIRE()),
}
OTHER_RULES = {"alarm": jetsc.Alarm("bell", false_alarms=0.2)}
MONITOR_FIELDS = ("label", "time", "proba", "confidence", "broken", "reason")
EPOCH = np.datetime64("2025-03-14T23:50:00")


def write_classifiers(out):
    train, test = jetsc.load_ucr("DemoBellFunnel")
    models, streams = {}, {}
    for name, (model, normalise, ragged, rule) in FITS.items():
        (x, y), (new, _) = series(train, ragged), series(test, ragged)
        clf = jetsc.fit(model, x, y, normalise=normalise, rule=rule)
        clf = dataclasses.replace(clf, channel_names=("flow", "Wärme") if ragged else None)
        models[name] = V1["write_model"](out, name, clf, overlong(new[:CASES]), x, y)
        streams[name] = V1["write_streams"](out, name, name, None, overlong(new))
    (x, y), (new, _) = series(train, False), series(test, False)
    for name, rule in OTHER_RULES.items():
        clf = jetsc.fit(SINN, x, y, rule=rule)
        models[name] = V1["write_model"](out, name, clf, overlong(new[:CASES]), x, y)
    return {"models": models, "streams": streams, "stream_ids": V1["STREAM_IDS"]}


def listed(notices):
    return [[notice.kind, notice.label, int(notice.time), notice.reason] for notice in notices]


def write_monitor(out):
    """A monitor, and streams that were saved at rest, under an alarm and with a dead sensor."""
    train, test = make_demo_recordings()
    budget = jetsc.Budget(3, per="hour")
    monitor = jetsc.fit_monitor(train.x[:4], train.y[:4], budget=budget, sample_seconds=1.0)
    monitor.save(out / "monitors" / "pump")
    monitor = jetsc.load(out / "monitors" / "pump")
    x = np.stack(test.x[:3])[..., :1100].astype(np.float32)
    x[2, 0, 150:330] = np.nan
    sent = np.array([200, monitor.alarms(x[1]).time[0] + 10, 300])
    ids, live = ["at rest", "under an alarm", "dead sensor"], monitor.streams()
    saved = live.push({i: one[:, :n] for i, one, n in zip(ids, x, sent, strict=True)})
    assert saved["under an alarm"].active
    assert saved["dead sensor"].broken
    live.save(out / "streams" / "monitor.npz")
    live = monitor.streams().restore(out / "streams" / "monitor.npz")
    continued = live.push({i: one[:, n:] for i, one, n in zip(ids, x, sent, strict=True)})
    arrays = {"x": x, "sent": sent, "proba": np.stack([monitor.proba(one) for one in x])}
    for moment, updates in {"saved": saved, "continued": continued}.items():
        for field in MONITOR_FIELDS:
            arrays[f"{moment}.{field}"] = np.array([getattr(updates[i], field) for i in ids])
    np.savez_compressed(out / "answers" / "monitor.npz", **arrays)
    expected = monitor.expected()
    return {
        "ids": ids,
        "classes": monitor.classes.tolist(),
        "normal": monitor.normal,
        "window": int(monitor.window),
        "expected": {
            name: float(getattr(expected, name))
            for name in ("false_alarms", "quiet_samples", "rate", "events", "found", "delay")
        },
        "notices": [listed(monitor.notices(one)) for one in x],
        "active": [saved[i].active for i in ids],
        "continued": [listed(continued[i].notices) for i in ids],
    }


def run(*argv, stdin=""):
    ran = jetsc_command(*argv, stdin=stdin)
    assert ran.status == 0, ran.err
    return ran.out


def write_command(out, name, header, training, labels, live, cut, options=()):
    """Fit a file, stream `live[:cut]` into a state, and record what the later lines then give."""
    folder, table = out / "commands" / name, out / "training.csv"
    rows = [f"{line};{label}" for line, label in zip(training, labels, strict=True)]
    table.write_text("\n".join([f"{header};label", *rows]))
    run("fit", table, *options, "--quiet", "--out", folder / "model")
    table.unlink()
    state, scratch = folder / "state.npz", out / "state.npz"
    run("stream", folder / "model", "--state", state, stdin=as_text(header, live[:cut]))
    # A source may go on from where it stopped, or send some lines again.
    for case, first in {"resumed": cut, "replayed": cut - 25}.items():
        scratch.write_bytes(state.read_bytes())
        lines = as_text(header, live[first:])
        said = run("stream", folder / "model", "--state", scratch, stdin=lines)
        assert len(said.splitlines()) > 1
        (out / "answers" / f"{name}-{case}-in.csv").write_text(lines)
        (out / "answers" / f"{name}-{case}-out.csv").write_text(said)
        scratch.unlink()


def as_text(header, lines):
    return "\n".join([header, *lines]) + "\n"


def line(name, second, values):
    """With semicolons and decimal commas, which the model and the state must both remember."""
    return ";".join([name, str(EPOCH + second), *(f"{v:.3f}".replace(".", ",") for v in values)])


def write_commands(out):
    train, test = jetsc.load_ucr("DemoBellFunnel")
    x, new = train.x[:45, ::2], test.x[:6, ::2]
    training = [line(f"run-{i}", 10 * t, [v]) for i, one in enumerate(x) for t, v in enumerate(one)]
    live = [line(f"new-{i}", 10 * t, [one[t]]) for t in range(32) for i, one in enumerate(new)]
    labels, sinn = train.y[:45].repeat(32), ("--model", "sinn", "--steps", "60")
    write_command(out, "classifier", "id;time;flow", training, labels, live, 63, sinn)

    train, test = make_demo_recordings()
    pumps = zip(train.ids[:4], train.x, strict=False)
    training = [line(name, t, sample) for name, x in pumps for t, sample in enumerate(x.T)]
    live = [line("pump-9", t, sample) for t, sample in enumerate(test.x[0].T[:1600])]
    cut = int(np.argmax(test.y[0] != "normal")) + 90  # An alarm is on.
    header, labels = "id;time;flow;pressure;vibration", np.concatenate(train.y[:4])
    write_command(out, "monitor", header, training, labels, live, cut, ["--monitor"])


def write_sweep(out):
    models = {"rocket": jetsc.CausalRocket(features=500), "small sinn": SINN}
    options = {"resamples": 2, "rules": {"sure": jetsc.Threshold(0.9)}}
    sweep = run_sweep("DemoBellFunnel", models, out=out / "sweep", tsml=True, **options).complete()
    sweep.table().to_csv(out / "answers" / "sweep.csv", index=False)
    curves = {
        f"{r.model}.{r.protocol}.{r.seed}.{r.resample}.{name}": np.stack(getattr(r, name))
        for r in sweep.results
        for name in ("prefix_curve", "threshold_curve")
    }
    np.savez_compressed(out / "answers" / "sweep.npz", **curves)


def main(out):
    (out / "answers").mkdir(parents=True)
    write_commands(out)
    index = write_classifiers(out) | {"monitor": write_monitor(out)}
    write_sweep(out)
    (out / "answers" / "index.json").write_text(json.dumps(index, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
