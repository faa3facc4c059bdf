"""Print the results of sweeps beside the MiniRocket baseline's."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from benchmarks.tables import RESULTS, save, show
from jetsc.datasets import PAPER_SETS

BASELINE = "minirocket"
MEASURES = [
    *("accuracy", "earliness", "harmonic_mean", "prefix_auc", "full_error"),
    *("cost_0.5", "cost_0.8", "cost_0.95"),
]
TWELVE, OTHERS = "The paper's twelve", "Other equal-length sets"
CAPPED = "Sets where the baseline's training data were capped"


def read_sweeps(folders: Sequence[Path]) -> pd.DataFrame:
    """The results on default splits with all training data. Later sweeps replace earlier ones."""
    rows = pd.concat(pd.read_csv(out / "results.csv", dtype={"dataset": str}) for out in folders)
    resampled = rows.filter(["resample"]).any(axis=1)  # Format 1 has no such column.
    whole = rows[(rows.train_fraction == 1) & ~resampled].drop(columns="resample", errors="ignore")
    return whole.drop_duplicates(["dataset", "model", "protocol", "seed"], keep="last")


def side_by_side(sweep: pd.DataFrame, baseline: pd.DataFrame) -> pd.DataFrame:
    """A row for each method and set, with means over seeds.

    `lead` is the harmonic mean minus the baseline's. `group` is TWELVE, OTHERS or CAPPED, and is
    missing where the baseline has no result.
    """
    ours = sweep[sweep.protocol == "archive"].rename(columns={"model": "method"})
    peers = baseline.dropna(subset="harmonic_mean")
    grouped = pd.concat([ours, peers]).groupby(["method", "dataset"], sort=False)
    table = grouped[MEASURES].mean().assign(seeds=grouped.size()).reset_index()

    minirocket = peers[peers.method == BASELINE].set_index("dataset")
    group = pd.Series(OTHERS, minirocket.index).mask(minirocket.index.isin(PAPER_SETS), TWELVE)
    group = group.mask(minirocket.train_used < minirocket.train_total, CAPPED)
    lead = table.harmonic_mean - table.dataset.map(minirocket.harmonic_mean)
    return table.assign(lead=lead.where(table.method != BASELINE), group=table.dataset.map(group))


def means(results: pd.DataFrame) -> pd.DataFrame:
    """Each method's means over its rows of `side_by_side`, and the sets that it wins and loses."""
    methods = results.groupby("method", sort=False)
    sizes = methods.agg(sets=("dataset", "size"), seeds=("seeds", span))
    table = sizes.join(methods[[*MEASURES, "lead"]].mean())
    tally = methods.lead.apply(lambda lead: f"{sum(lead > 0)}/{sum(lead < 0)}")
    return table.assign(**{"wins/losses": tally.where(table.lead.notna())})


def by_set(results: pd.DataFrame) -> pd.DataFrame:
    """The harmonic mean, with accuracy in brackets: a row for each set, a column per method."""
    cells = [f"{row.harmonic_mean:.3f} ({row.accuracy:.2f})" for row in results.itertuples()]
    return results.assign(cell=cells).pivot(index="dataset", columns="method", values="cell")


def span(counts: pd.Series) -> str:
    """The range of `counts` as text, such as "3" or "1 to 3"."""
    return " to ".join(map(str, sorted({counts.min(), counts.max()})))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add("--sweep", type=Path, nargs="+", required=True, metavar="DIR", help="a sweep's --out")
    add("--baseline", type=Path, default=RESULTS / "baseline.csv", metavar="FILE")
    add("--out", type=Path, metavar="DIR", help="also write every row to DIR/accuracy.csv")
    args = parser.parse_args(argv)
    try:
        sweep, baseline = (
            read_sweeps(args.sweep),
            pd.read_csv(args.baseline, dtype={"dataset": str}),
        )
    except (ValueError, OSError) as error:
        parser.error(str(error))
    results = side_by_side(sweep, baseline).dropna(subset="group")
    if not results.method.isin(sweep.model).any():
        parser.error("the sweeps and the baseline have no data set in common")
    for title, group in results.groupby("group", sort=False):
        show(f"{title}: means", means(group).reset_index())
        show(f"{title}: harmonic mean (accuracy)", by_set(group).reset_index())
    if args.out:
        save(results, args.out / "accuracy.csv")
    return 0


if __name__ == "__main__":
    sys.exit(main())
