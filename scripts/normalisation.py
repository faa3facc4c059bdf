"""What running normalisation costs, and how both protocols fare under an offset and slow drift.

Each classifier is fitted once, on the training series as stored, and is then tested on three
versions of the test series. `offset` adds one training standard deviation to every sample.
`drift` adds a ramp that starts at zero and rises or falls by that much over the training length.
The changes are from the archive's protocol on the same version.
"""

import itertools

import numpy as np

import jetsc
from jetsc.series import Dataset, as_batch
from jetsc.training import Normalisation
from scripts.common.command import main, options
from scripts.common.experiment import Experiment
from scripts.common.tables import save_table, summarise, with_change

PROTOCOLS: dict[str, Normalisation] = {"archive": "global", "leak-free": "running"}
MEASURES = ("harmonic_mean", "accuracy", "earliness", "prefix_auc", "full_error")
KEYS = ["dataset", "model", "test_series", "protocol"]

parser = options(__doc__, "paper", seeds=1)


def disturbed(train: Dataset, test: Dataset) -> dict[str, np.ndarray]:
    """The three versions of the test series, each (cases, channels, time)."""
    known, x = as_batch(train.x), as_batch(test.x)
    spread = np.nanstd(known, axis=(0, 2), keepdims=True)
    direction = np.random.default_rng(0).choice([-1, 1], (*x.shape[:2], 1))
    ramp = np.arange(x.shape[-1]) / max(1, known.shape[-1] - 1)
    return {"as stored": x, "offset": x + spread, "drift": x + direction * spread * ramp}


def score(experiment: Experiment, dataset: str, model: str, seeds: int) -> list[dict]:
    train, test = experiment.load(dataset)
    rows = []
    for protocol, seed in itertools.product(PROTOCOLS, range(seeds)):
        clf = experiment.fit(jetsc.MODELS[model], train, seed, PROTOCOLS[protocol])
        for version, x in disturbed(train, test).items():
            result = jetsc.evaluate(clf, x, test.y, jetsc.BestHarmonicMean())
            row = dict(zip(KEYS, (dataset, model, version, protocol), strict=True))
            rows.append(row | {"seed": seed} | {name: getattr(result, name) for name in MEASURES})
    return rows


def run(experiment: Experiment) -> None:
    rows = []
    for model, datasets, seeds in experiment.plan(["rocket", "convnet", "sinn"]):
        for dataset in datasets:
            rows += score(experiment, dataset, model, seeds)
    table = summarise(rows, KEYS, MEASURES)
    table = with_change(table, ["harmonic_mean", "prefix_auc", "full_error"], protocol="archive")
    save_table(experiment, "normalisation", table, by=KEYS[1:])


if __name__ == "__main__":
    main(parser, run)
