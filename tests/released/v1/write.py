"""Wrote the files beside it, with jetsc at commit 9f980c8. Never run it with a later jetsc.

    cd CHECKOUT_OF_9f980c8 && PYTHONPATH=. python THIS_FILE EMPTY_FOLDER

`models/`, `streams/` and `sweep/` are what a user would have stored. `answers/` holds the inputs,
cut from the demo set, and what that commit said of them.
"""

import dataclasses
import json
import sys
from pathlib import Path

import numpy as np

import jetsc
from jetsc.sweep import run_sweep

HORIZON, PAST_HORIZON = 32, 36
CASES = 9
STREAM_IDS = ["undecided", "decided", 3, ("gappy", 1), "silent", "overdue", "past the horizon"]
UPDATE_FIELDS = ("decided", "label", "time", "confidence", "forced", "proba")

ROCKET = jetsc.CausalRocket(features=1500, times=(6, 12, 20))
SINN = jetsc.SINN(steps=60, nodes=2)
PAPER_NET = jetsc.EAConvNet.paper(steps=40, head="sinn")
ENSEMBLE = jetsc.Ensemble((jetsc.CausalRocket(features=500, times=(10, 20)), PAPER_NET, SINN))
COSTS = jetsc.MinCost(costs=[[0, 3, 4], [1, 0, 2], [2, 2, 0]], delay=0.3)
# name: model, normalisation, ragged, stored rule, a rule for the second set of streams
FITS = {
    "convnet": (jetsc.EAConvNet(steps=60, pool=2), "global", False, None, jetsc.Threshold(0.9)),
    "sinn": (SINN, "running", True, COSTS, jetsc.MinCost(alpha=0.8)),
    "rocket": (ROCKET, "global", True, jetsc.ECDIRE(), jetsc.MarginTime(0.9, 0.1)),
    "ensemble": (ENSEMBLE, "running", False, jetsc.Guarantee(0.2, 0.1), jetsc.FixedTime(15)),
}
OTHER_RULES = {
    "threshold": jetsc.Threshold(),
    "fixed-time": jetsc.FixedTime(fraction=0.4),
    "margin-time": jetsc.MarginTime(),
    "min-cost": jetsc.MinCost(alpha=0.8),
}


def series(data, ragged):
    """(cases, channels, HORIZON) and labels. Ragged: gaps, a far-off channel, numbers as labels."""
    if not ragged:
        return data.x[:, None, ::2], data.y
    rng = np.random.default_rng(len(data.x))
    x = np.stack([data.x[:, ::2], 1e6 + 0.1 * data.x[:, 1::2]], axis=1)
    x[rng.random(x.shape) < 0.05] = np.nan
    for one in x[1:]:
        one[:, rng.integers(20, HORIZON + 1) :] = np.nan
        one[:, rng.integers(HORIZON)] = np.nan
    return x, 10 * np.unique(data.y, return_inverse=True)[1] - 10


def overlong(x):
    return np.concatenate([x, x[..., : PAST_HORIZON - HORIZON]], axis=-1)


def named(prefix, record):
    return {f"{prefix}.{name}": np.asarray(value) for name, value in record._asdict().items()}


def write_model(out, name, clf, x, trained_on, labels):
    clf.save(out / "models" / name)
    answers = {
        "x": x,
        "trained_on": trained_on[:3],
        "trained_labels": labels[:3],
        "classes": clf.classes,
        "prefix_proba": clf.prefix_proba(x),
        **named("own", clf.decide(x)),
        **named("threshold", clf.decide(x, jetsc.Threshold(0.8))),
        **named("expected.own", clf.expected()),
        **named("expected.threshold", clf.expected(jetsc.Threshold(0.8))),
    }
    np.savez_compressed(out / "answers" / f"model-{name}.npz", **answers)
    return {"kind": type(clf.model).__name__, "channel_names": clf.channel_names}


def write_streams(out, name, model, rule, x):
    """Save a stream in each situation of STREAM_IDS, then restore them and send the rest."""
    clf = jetsc.load(out / "models" / model)
    stops = clf.decide(x, rule)
    x = x[~stops.forced & (stops.time > 1) & (stops.time < HORIZON - 1)][: len(STREAM_IDS)].copy()
    time = clf.decide(x, rule).time
    x[3, :, [0, 1, 4, 7, 8]] = x[4, :, :3] = x[5, :, 1:HORIZON] = np.nan
    sent = np.array([time[0] - 1, time[1] + 1, 1, 9, 3, HORIZON, HORIZON + 2])

    def send(live, moment, chunks):
        live.push(dict(zip(STREAM_IDS, chunks, strict=True)))
        return fields(moment, [live[stream] for stream in STREAM_IDS])

    def fields(moment, updates):
        return {f"{moment}.{f}": np.array([getattr(u, f) for u in updates]) for f in UPDATE_FIELDS}

    flat = x[:, 0] if x.shape[1] == 1 else x
    live, path = clf.streams(rule), out / "streams" / f"{name}.npz"
    answers = send(live, "saved", [one[..., :count] for one, count in zip(flat, sent, strict=True)])
    assert answers["saved.decided"][:2].tolist() == [False, True]
    live.save(path)
    live = clf.streams(rule).restore(path)
    answers |= send(live, "continued", [one[..., n:] for one, n in zip(flat, sent, strict=True)])
    answers |= fields("closed", [live.close(stream) for stream in STREAM_IDS])
    np.savez_compressed(out / "answers" / f"streams-{name}.npz", x=flat, sent=sent, **answers)
    given = rule and {"kind": type(rule).__name__, "settings": dataclasses.asdict(rule)}
    return {"model": model, "rule": given}


def write_sweep(out):
    models = {"rocket": jetsc.CausalRocket(features=500), "small sinn": SINN}
    options = {"seeds": 2, "protocol": "both", "rules": {"sure": jetsc.Threshold(0.9)}}
    sweep = run_sweep("DemoBellFunnel", models, out=out / "sweep", tsml=True, **options).complete()
    sweep.table().to_csv(out / "answers" / "sweep.csv", index=False)
    curves = {
        f"{result.model}.{result.protocol}.{result.seed}.{name}": np.stack(getattr(result, name))
        for result in sweep.results
        for name in ("prefix_curve", "threshold_curve")
    }
    np.savez_compressed(out / "answers" / "sweep.npz", **curves)


def main(out):
    (out / "answers").mkdir(parents=True)
    train, test = jetsc.load_ucr("DemoBellFunnel")
    models, streams = {}, {}
    for name, (model, normalise, ragged, rule, other) in FITS.items():
        (x, y), (new, new_y) = series(train, ragged), series(test, ragged)
        clf = jetsc.fit(model, x, y, normalise=normalise)
        if isinstance(rule, jetsc.Guarantee):
            rule = clf.certify(rule, new[90:], new_y[90:])
        clf = clf.with_rule(rule) if rule else clf
        clf = dataclasses.replace(clf, channel_names=("flow", "Wärme") if ragged else None)
        new = overlong(new[:90])
        models[name] = write_model(out, name, clf, new[:CASES], x, y)
        streams[name] = write_streams(out, name, name, None, new)
        streams[f"{name}-other-rule"] = write_streams(out, f"{name}-other-rule", name, other, new)

    (x, y), (new, _) = series(train, False), series(test, False)
    clf = jetsc.fit(SINN, x, y)
    more = {name: clf.with_rule(rule) for name, rule in OTHER_RULES.items()}
    more["nothing-held-out"] = jetsc.fit(SINN, x[:3], y[:3])
    for name, clf in more.items():
        models[name] = write_model(out, name, clf, overlong(new[:CASES]), x, y)
    write_sweep(out)
    index = {"models": models, "streams": streams, "stream_ids": STREAM_IDS}
    (out / "answers" / "index.json").write_text(json.dumps(index, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
