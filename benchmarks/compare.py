"""Set the results of sweeps beside the MiniRocket baseline's, and against the accuracy targets."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from benchmarks.tables import RESULTS, publish, target
from jetsc.datasets import PAPER_SETS
from jetsc.sweep import COST_ALPHAS

BASELINE = "minirocket"
COSTS = [f"cost_{alpha}" for alpha in COST_ALPHAS]
MEASURES = ["accuracy", "earliness", "harmonic_mean", "prefix_auc", "full_error", *COSTS]

_NOTE = (
    "Default splits, the archive's protocol, and means over seeds. Each method is compared with the"
    " baseline on the sets that both have, and a target is judged only if none is missing."
)


def read_results(sweeps: Sequence[Path], baseline: Path) -> pd.DataFrame:
    """The measures by method and data set. A later sweep's row replaces an earlier one's."""
    ours = pd.concat([pd.read_csv(out / "results.csv", dtype={"dataset": str}) for out in sweeps])
    ours = ours[(ours.protocol == "archive") & (ours.train_fraction == 1)]
    ours = ours.drop_duplicates(["dataset", "model", "seed"], keep="last")
    peers = pd.read_csv(baseline, dtype={"dataset": str}).dropna(subset="harmonic_mean")
    peers["capped"] = peers.train_used < peers.train_total
    both = pd.concat([ours.rename(columns={"model": "method"}).assign(capped=False), peers])
    both = both[both.dataset.isin(peers.dataset[peers.method == BASELINE])]
    if not both.method.isin(ours.model).any():
        raise ValueError("the sweeps and the baseline have no data set in common")
    grouped = both.groupby(["method", "dataset"], sort=False)
    return grouped[[*MEASURES, "capped"]].mean().assign(seeds=grouped.size())


def means(results: pd.DataFrame) -> pd.DataFrame:
    """Each method's means, and its lead in harmonic mean over the baseline on the same sets."""
    rows = []
    for method in results.index.unique("method"):
        own = results.loc[method]
        lead = own.harmonic_mean - results.loc[BASELINE].harmonic_mean[own.index]
        row = {"method": method, "sets": len(own), "seeds": _span(own.seeds)}
        versus = {"lead": lead.mean(), "wins/losses": f"{sum(lead > 0)}/{sum(lead < 0)}"}
        rows.append(row | own[MEASURES].mean().to_dict() | ({} if method == BASELINE else versus))
    return pd.DataFrame(rows).round(4)


def targets(results: pd.DataFrame, paper: bool) -> pd.DataFrame:
    """Each of our models against the targets for the paper's twelve sets, or for the others."""
    rows, wanted = [], len(PAPER_SETS if paper else results.loc[BASELINE])
    for method in results.index.unique("method"):
        if method.startswith((BASELINE, "teaser")):
            continue
        own = results.loc[method]
        theirs = results.loc[BASELINE].loc[own.index].mean()
        aims = [("harmonic_mean", "at least", theirs.harmonic_mean + 0.01)]
        if paper:
            aims = [
                ("harmonic_mean", "at least", 0.80),
                ("prefix_auc", "at least", 0.82),
                ("full_error", "at most", 0.066),
                *((cost, "under", theirs[cost]) for cost in COSTS),
            ]
        for name, relation, bound in aims:
            value = own[name].mean()
            verdict = target(value, relation, bound)
            if len(own) < wanted:
                verdict["result"] = f"only {len(own)} of {wanted} sets"
            row = {"method": method, "measure": name, "ours": value, "baseline": theirs[name]}
            rows.append(row | verdict)
    return pd.DataFrame(rows).round(4)


def comparison(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The tables by heading. Sets on which the baseline saw fewer series are kept apart."""
    sets = results.index.get_level_values("dataset")
    capped = sets.isin(sets[results.capped > 0])
    groups = {
        "The paper's twelve": sets.isin(PAPER_SETS) & ~capped,
        "Other equal-length sets": ~sets.isin(PAPER_SETS) & ~capped,
        "Sets where the baseline's training data were capped": capped,
    }
    tables = {}
    for (title, chosen), paper in zip(groups.items(), (True, False, None), strict=True):
        if not chosen.any():
            continue
        part = results[chosen]
        tables[f"{title}: means"] = means(part)
        if paper is not None and len(judged := targets(part, paper)):
            tables[f"{title}: targets"] = judged
        cells = part.apply(lambda row: f"{row.harmonic_mean:.3f} ({row.accuracy:.2f})", axis=1)
        by_set = cells.reset_index(name="cell").pivot(index="dataset", columns="method")["cell"]
        tables[f"{title}: harmonic mean (accuracy)"] = by_set.reset_index()
    return tables


def _span(counts: pd.Series) -> str:
    return " to ".join(map(str, sorted({counts.min(), counts.max()})))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add("--sweep", type=Path, nargs="+", required=True, metavar="DIR", help="a sweep's --out")
    add("--baseline", type=Path, default=RESULTS / "baseline.csv", metavar="FILE")
    add("--out", type=Path, default=RESULTS, metavar="DIR", help="for accuracy.md and accuracy.csv")
    args = parser.parse_args(argv)
    try:
        results = read_results(args.sweep, args.baseline)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    publish(args.out / "accuracy.md", "Accuracy beside the baseline", _NOTE, comparison(results))
    results.sort_index().to_csv(args.out / "accuracy.csv", float_format="%.4f")
    return 0


if __name__ == "__main__":
    sys.exit(main())
