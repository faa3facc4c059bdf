"""Gather the stored results of a sweep's shards, and write the tables, report and other files."""

import logging
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from jetsc.io.spreadsheet import as_cell
from jetsc.sweep.report import Report
from jetsc.sweep.results import Problem, Result, RuleRun, Sweep
from jetsc.sweep.rules import RuleGrid, score_rules
from jetsc.sweep.store import REPORT, RULE_TABLE, TABLE, Entry, Manifest, Store, write_atomically
from jetsc.sweep.tsml import tsml_files

_log = logging.getLogger(__name__)


class OutputOptions(NamedTuple):
    """Which optional outputs to write. The fields are the arguments of `run_sweep`."""

    tsml: bool
    latex: bool
    figures: bool
    published: bool


def write_outputs(
    store: Store,
    sweep_id: str,
    options: OutputOptions,
    grid: RuleGrid,
    progress: bool,
    earlier_rules: bool = False,
) -> Sweep:
    """Write the tables and the report from every result that the sweep's shards have stored so far.

    The rules of `grid` are scored first. With `earlier_rules`, the outputs also show rules that
    were scored earlier at the same costs.
    """
    with store.lock("outputs"):  # The last shard to write then sees all the others' results.
        manifests = store.manifests(sweep_id)
        position = {cell: index for index, cell in enumerate(manifests[0].grid)}
        entries = [entry for manifest in manifests for entry in manifest.entries]
        entries.sort(key=lambda entry: (position[entry.cell], entry.resample, entry.seed))
        stored = {entry: result for entry in entries if (result := store.result(entry))}
        _check_same_data(list(stored.values()))
        if grid.rules and not all(map(store.has_scores, stored)):
            raise ValueError("results of jetsc 0.2 have no scores to fit rules to; run them again")
        score_rules(grid, store, list(stored), progress)
        runs = _shown_rules(store, list(stored), None if earlier_rules else grid.rules)
        results = [result.with_rules(runs[entry]) for entry, result in stored.items()]
        sweep = Sweep(store.folder, results, _problems(manifests, stored) + _failed_rules(results))
        _remove_stale_rule_table(sweep)
        for name, text in _files(sweep, options):
            write_atomically(store.folder / name, text.encode())
        for entry, result in stored.items() if options.tsml else ():
            for name, text in tsml_files(result, store.predictions(entry)):
                write_atomically(store.folder / name, text.encode())
    return sweep


def _files(sweep: Sweep, options: OutputOptions) -> Iterator[tuple[str, str]]:
    yield TABLE, _as_csv(sweep.table())
    if len(rule_table := sweep.rule_table()):
        yield RULE_TABLE, _as_csv(rule_table)
    report = Report(sweep, options.published)
    yield REPORT, report.page()
    if options.latex:
        yield from report.latex_files()
    if options.figures:
        yield from report.figure_files()


def _as_csv(table: pd.DataFrame) -> str:
    cells = table.map(as_cell).rename(columns=as_cell)
    return cells.to_csv(index=False, float_format="%.6g", lineterminator="\n")


def _check_same_data(results: Sequence[Result]) -> None:
    digests: dict[tuple[str, bool], str] = {}
    for result in results:
        format_1 = result.source is None  # Format 1 computed its data digests differently.
        if digests.setdefault((result.dataset, format_1), result.data) != result.data:
            raise ValueError(
                f"the results for {result.dataset} come from different data, so cannot share a "
                "report; run them again on one copy"
            )


def _shown_rules(
    store: Store, entries: Sequence[Entry], names: Container[str] | None
) -> dict[Entry, dict[str, RuleRun]]:
    """Select the stored rule scores that can be compared fairly, among `names` if given.

    A rule must have been scored at the same costs as the most recent rule, and with the same code
    and settings on all of a model's results.
    """
    runs, counts = {}, Counter[tuple[Any, ...]]()
    for entry in entries:
        stored = store.rule_runs(entry)
        runs[entry] = {
            name: run
            for name, run in stored.items()
            if run.costs == next(reversed(stored.values())).costs
            and (names is None or name in names)
        }
        counts.update((entry.model, name, run.key, run.costs) for name, run in runs[entry].items())
    totals = Counter(entry.model for entry in entries)
    uneven = {(model, name) for (model, name, *_), count in counts.items() if count < totals[model]}
    for model, name in sorted(uneven):
        _log.warning("the rule %s is left out: it was not scored alike on all of %s", name, model)
    return {
        entry: {name: run for name, run in by_name.items() if (entry.model, name) not in uneven}
        for entry, by_name in runs.items()
    }


def _failed_rules(results: Sequence[Result]) -> list[Problem]:
    problems = [
        Problem("failed", *result.cell, f"rule {name}: {run.error}")
        for result in results
        for name, run in result.rules.items()
        if run.error
    ]
    return list(dict.fromkeys(problems))


def _remove_stale_rule_table(sweep: Sweep) -> None:
    """Delete an earlier run's rules.csv if this run has no rules. The scores stay in the store."""
    path, table = sweep.out / RULE_TABLE, sweep.rule_table()
    if table.empty and path.is_file() and path.read_bytes().startswith(_as_csv(table).encode()):
        path.unlink()


def _problems(manifests: Sequence[Manifest], stored: Mapping[Entry, Result]) -> list[Problem]:
    """Explain each cell that lacks a result: by a recorded problem, else as unfinished."""
    incomplete = {entry.cell for m in manifests for entry in m.entries if entry not in stored}
    complete = {entry.cell for entry in stored} - incomplete
    recorded = {
        (problem.dataset, problem.model, problem.protocol): problem
        for manifest in manifests
        for problem in manifest.problems
    }
    problems = [
        recorded.get(cell)
        or recorded.get((cell.dataset, "", ""))
        or Problem("unfinished", *cell, "still running, interrupted or not started")
        for cell in manifests[0].grid
        if cell not in complete
    ]
    return list(dict.fromkeys(problems))
