"""Compare the stopping rules on validation series split from training files.

    python scripts/compare_rules.py --datasets paper --data-dir DIR --model rocket > rules.csv

One CSV row for each data set and rule goes to standard output, and the means to standard error.
Test series are never scored, so the output may guide a choice of defaults.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from tqdm import tqdm

import jetsc

ALPHAS = (0.5, 0.8, 0.95)
RULES: dict[str, jetsc.Rule] = {
    "best-hm": jetsc.BestHarmonicMean(),
    "threshold": jetsc.Threshold(),
    "margin-time": jetsc.MarginTime(),
    "fixed-time": jetsc.FixedTime(),
    "ecdire": jetsc.ECDIRE(),
    **{f"min-cost {alpha}": jetsc.MinCost(alpha) for alpha in ALPHAS},
}


def validation_mask(y: np.ndarray, seed: int) -> np.ndarray:
    """A random third of each class, rounded down: bool (cases,)."""
    rng = np.random.default_rng(seed)
    mask = np.zeros(len(y), bool)
    for label in np.unique(y):
        mask[rng.permutation(np.flatnonzero(y == label))[2::3]] = True
    return mask


def compare(name: str, args: argparse.Namespace) -> list[dict[str, str | float]]:
    """One row for each rule; none if the set is too small to split."""
    train, _ = jetsc.load_ucr(name, args.data_dir)
    y = np.asarray(train.y)
    mask = validation_mask(y, args.seed)
    if not mask.any():
        tqdm.write(f"{name} is left out: no class has three series", file=sys.stderr)
        return []
    clf = jetsc.fit(jetsc.MODELS[args.model], train.x[~mask], y[~mask], seed=args.seed)
    results = jetsc.evaluate_rules(clf, train.x[mask], y[mask], RULES.values())
    return [
        {
            "dataset": name,
            "rule": rule,
            "accuracy": result.accuracy,
            "expected_accuracy": result.expected.accuracy,
            "earliness": result.earliness,
            "expected_earliness": result.expected.earliness,
            "harmonic_mean": result.harmonic_mean,
            **{f"cost_{alpha}": result.cost(alpha) for alpha in ALPHAS},
        }
        for rule, result in zip(RULES, results, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--datasets", default="demo", help="all, paper, demo, local or Name,Name")
    parser.add_argument("--data-dir")
    parser.add_argument("--model", default="rocket", choices=jetsc.MODELS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    try:
        names = jetsc.select_datasets(args.datasets, args.data_dir)
        table = pd.DataFrame([row for name in tqdm(names) for row in compare(name, args)])
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    if table.empty:
        sys.exit("no data set could be compared")
    table.to_csv(sys.stdout, index=False, float_format="%.4f")
    means = table.groupby("rule", sort=False).mean(numeric_only=True)
    print(means.round(3).to_string(), file=sys.stderr)


if __name__ == "__main__":
    main()
