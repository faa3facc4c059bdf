"""From the stored results of a sweep's shards to the files that people read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from jetsc.io.spreadsheet import as_cell
from jetsc.sweep.report import Report
from jetsc.sweep.results import Problem, Result, Sweep
from jetsc.sweep.rules import RuleGrid, score_rules
from jetsc.sweep.store import REPORT, RULE_TABLE, TABLE, Entry, Manifest, Store, write_atomically
from jetsc.sweep.tsml import tsml_files


class Extras(NamedTuple):
    """What to write besides the table and the plain report."""

    tsml: bool
    latex: bool
    figures: bool
    published: bool


def write_outputs(
    store: Store, sweep_id: str, extras: Extras, rules: RuleGrid | None, progress: bool
) -> Sweep:
    """Write the tables and the report from all that the sweep's shards have stored so far.

    If `rules` is None, those that were last scored are shown.
    """
    with store.lock("outputs"):  # so the last shard to write has seen all the others
        manifests = store.manifests(sweep_id)
        position = {cell: index for index, cell in enumerate(manifests[0].grid)}
        entries = [entry for manifest in manifests for entry in manifest.entries]
        entries.sort(key=lambda entry: (position[entry.cell], entry.resample, entry.seed))
        stored = {entry: result for entry in entries if (result := store.result(entry))}
        problems = _problems(manifests, stored)
        problems += score_rules(rules, store, list(stored), progress) if rules else []
        if rules is None or rules.rules:
            stored = {e: result.with_rules(store.rule_runs(e)) for e, result in stored.items()}
        sweep = Sweep(store.folder, list(stored.values()), problems)
        _check_same_data(sweep.results)
        _check_same_rules(sweep.results)
        for name, text in _files(sweep, extras):
            write_atomically(store.folder / name, text.encode())
        for entry, result in stored.items() if extras.tsml else ():
            for name, text in tsml_files(result, store.predictions(entry)):
                write_atomically(store.folder / name, text.encode())
    return sweep


def _files(sweep: Sweep, extras: Extras) -> Iterator[tuple[str, str]]:
    yield TABLE, _as_csv(sweep.table())
    if len(rule_table := sweep.rule_table()):
        yield RULE_TABLE, _as_csv(rule_table)
    report = Report(sweep, extras.published)
    yield REPORT, report.page()
    if extras.latex:
        yield from report.latex_files()
    if extras.figures:
        yield from report.figure_files()


def _as_csv(table: pd.DataFrame) -> str:
    cells = table.map(as_cell).rename(columns=as_cell)
    return cells.to_csv(index=False, float_format="%.6g", lineterminator="\n")


def _check_same_data(results: Sequence[Result]) -> None:
    digests: dict[tuple[str, bool], str] = {}
    for result in results:
        format_1 = result.source is None  # which digested data in another way
        if digests.setdefault((result.dataset, format_1), result.data) != result.data:
            raise ValueError(
                f"the results for {result.dataset} come from different data, so cannot share a "
                "report; run them again on one copy"
            )


def _check_same_rules(results: Sequence[Result]) -> None:
    asked: dict[tuple[str, str], object] = {}
    for result in results:
        for name, run in result.rules.items():
            own = run.key, [(score.setting, score.alpha) for score in run.scores]
            if asked.setdefault((result.model, name), own) != own:
                raise ValueError(
                    f"the rule {name} was scored on {result.model} with different settings, costs "
                    "or code; give the rules again to score them alike"
                )


def _problems(manifests: Sequence[Manifest], stored: Mapping[Entry, Result]) -> list[Problem]:
    """Explain each cell that lacks a result: by a recorded problem, else as unfinished."""
    absent = {entry.cell for m in manifests for entry in m.entries if entry not in stored}
    whole = {entry.cell for entry in stored} - absent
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
        if cell not in whole
    ]
    return list(dict.fromkeys(problems))
