"""Choose the constants of the threshold search by cross-validation over data sets.

CausalRocket is fitted to parts of each training file, and every candidate's rules are scored on the
file's other third. A candidate's score is `BestHarmonicMean`'s harmonic mean minus the default
rule's average cost. The last row scores each set under the candidate that is best on the others.
"""

import itertools
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pandas as pd
from tqdm import tqdm

import jetsc
from jetsc.metrics import average_cost, fraction_seen, harmonic_mean
from jetsc.series import HeldOut, as_batch, cut_each_class, label_codes, series_lengths
from scripts.common.command import main, options
from scripts.common.experiment import Experiment
from scripts.common.tables import write_table
from scripts.common.validation import validation_split

# Each constant's values, and the modules of `jetsc.stopping` that hold it.
CANDIDATES: dict[str, tuple[tuple[float, ...], tuple[str, ...]]] = {
    "OBSERVED_SERIES": ((100, 300, 1000), ("least_cost",)),
    "RIVAL_WEIGHT": ((1 / 3, 2 / 3), ()),  # Held-out scores carry this one.
    "EVIDENCE": ((2.5, 5.0), ("search",)),
    "FALL_SPREAD": ((2.0, 4.0), ("search",)),
}
TRAINING_SERIES, MAX_SCORED = (30, 300), 200
MEASURES = ["harmonic_mean", "default_cost"]

parser = options(__doc__, "local", seeds=None)


def trials(experiment: Experiment, name: str) -> list[tuple[HeldOut, HeldOut]]:
    """For each size of training set: what a rule is fitted to, and what it is scored on."""
    train, found = experiment.load(name)[0], []
    if np.unique(np.asarray(train.y), return_counts=True)[1].max() < 2:
        return []
    kept, held = validation_split(train)
    assert kept.y is not None
    assert held.y is not None
    scored = cut_each_class(held.y, min(1, MAX_SCORED / len(held.y)), seed=0)
    for size in {min(size, len(kept.y)) for size in TRAINING_SERIES}:
        rows = cut_each_class(kept.y, size / len(kept.y), seed=0)
        clf = jetsc.fit(jetsc.CausalRocket(), kept.x[rows], kept.y[rows], normalise="global")
        x, times = as_batch(held.x[scored])[..., : clf.horizon], clf.held_out.times
        proba, lengths = clf.prefix_proba(x)[:, times - 1], np.maximum(series_lengths(x), 1)
        codes = label_codes(clf.classes, held.y[scored], len(scored))
        found.append((clf.held_out, HeldOut(times, proba, codes, lengths, scored, 0 * scored)))
    return found


def outcome(rule: jetsc.Rule, evidence: HeldOut, scored: HeldOut) -> tuple[float, float]:
    answers, times = rule.fit(evidence).replay(scored)
    return np.mean(answers == scored.codes), fraction_seen(times, scored.lengths).mean()


def measure(constants: dict[str, float], set_trials: list[tuple[HeldOut, HeldOut]]) -> np.ndarray:
    """MEASURES, averaged over one set's trials."""
    default = jetsc.Balanced()
    set_trials = [
        (fit._replace(rival_weight=constants["RIVAL_WEIGHT"]), scored) for fit, scored in set_trials
    ]
    with ExitStack() as patches:
        for name, value in constants.items():
            for module in CANDIDATES[name][1]:
                patches.enter_context(mock.patch(f"jetsc.stopping.{module}.{name}", value))
        means = [harmonic_mean(*outcome(jetsc.BestHarmonicMean(), *trial)) for trial in set_trials]
        costs = [average_cost(*outcome(default, *trial), default.alpha) for trial in set_trials]
    return np.mean([means, costs], axis=1)


def run(experiment: Experiment) -> None:
    points = itertools.product(*(values for values, _ in CANDIDATES.values()))
    grid = [dict(zip(CANDIDATES, point, strict=True)) for point in points]
    by_set = filter(None, (trials(experiment, name) for name in tqdm(experiment.datasets())))
    found = np.array(
        [[measure(constants, set_trials) for constants in grid] for set_trials in by_set]
    )
    scores = found[..., 0] - found[..., 1]
    chosen_without = (scores.sum(axis=0)[None] - scores).argmax(axis=1)
    table = pd.DataFrame(grid).assign(**dict(zip(MEASURES, found.mean(axis=0).T, strict=True)))
    table["chosen_for"] = np.bincount(chosen_without, minlength=len(grid))
    held_out = found[np.arange(len(found)), chosen_without].mean(axis=0)
    table.loc[len(table), [*MEASURES, "chosen_for"]] = [*held_out, len(found)]
    print(table.to_string(index=False, na_rep=""))
    write_table(experiment, "stopping_constants", table)


if __name__ == "__main__":
    main(parser, run)
