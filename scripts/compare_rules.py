"""Compare the stopping rules on validation series split from training files.

    python -m scripts.compare_rules --datasets paper --data-dir DIR --model rocket > rules.csv

One CSV row for each data set and rule goes to standard output, and the means to standard error.
Test series are never scored, so the output may guide a choice of defaults.
"""

import argparse
import sys

import pandas as pd
from tqdm import tqdm

import jetsc
from jetsc.io import as_cell
from jetsc.sweep import COST_ALPHAS
from scripts.common.validation import validation_split

RULES: dict[str, jetsc.Rule] = {
    "best-hm": jetsc.BestHarmonicMean(),
    "threshold": jetsc.Threshold(),
    "margin-time": jetsc.MarginTime(),
    "fixed-time": jetsc.FixedTime(),
    "ecdire": jetsc.ECDIRE(),
    **{f"min-cost {alpha}": jetsc.MinCost(alpha) for alpha in COST_ALPHAS},
}


def compare(name: str, args: argparse.Namespace) -> list[dict[str, str | float]]:
    """One row for each rule; none if the set is too small to split."""
    train, _ = jetsc.load_ucr(name, args.data_dir)
    try:
        kept, held = validation_split(train, args.seed)
    except ValueError as error:
        tqdm.write(f"Left out: {error}", file=sys.stderr)
        return []
    clf = jetsc.fit(jetsc.MODELS[args.model], kept.x, kept.y, seed=args.seed, normalise="global")
    results = jetsc.evaluate_rules(clf, held.x, held.y, RULES.values())
    return [
        {
            "dataset": as_cell(name),
            "rule": rule,
            "accuracy": result.accuracy,
            "expected_accuracy": result.expected.accuracy,
            "earliness": result.earliness,
            "expected_earliness": result.expected.earliness,
            "harmonic_mean": result.harmonic_mean,
            **{f"cost_{alpha}": result.cost(alpha) for alpha in COST_ALPHAS},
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
