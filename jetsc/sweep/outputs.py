"""From the stored results of a sweep's shards to the files that people read."""

from collections.abc import Mapping, Sequence

from filelock import FileLock

from jetsc.sweep.report import render_report
from jetsc.sweep.results import Problem, Result, Sweep
from jetsc.sweep.store import REPORT, TABLE, Entry, Manifest, Store, write_atomically
from jetsc.sweep.tables import results_csv
from jetsc.sweep.tsml import write_tsml


def write_outputs(store: Store, sweep_id: str, tsml: bool) -> Sweep:
    """Write the table and the report from all that the sweep's shards have stored so far."""
    with FileLock(store.folder / ".lock"):  # so the last shard to write has seen all the others
        manifests = store.manifests(sweep_id)
        position = {cell: index for index, cell in enumerate(manifests[0].grid)}
        entries = [entry for manifest in manifests for entry in manifest.entries]
        entries.sort(key=lambda entry: (position[entry.cell], entry.seed))
        stored = {entry: result for entry in entries if (result := store.result(entry))}
        _check_same_data(list(stored.values()))
        sweep = Sweep(store.folder, list(stored.values()), _problems(manifests, stored))
        write_atomically(store.folder / TABLE, results_csv(sweep.results).encode())
        write_atomically(store.folder / REPORT, render_report(sweep).encode())
        if tsml:
            for entry, result in stored.items():
                write_tsml(store.folder, result, store.predictions(entry))
    return sweep


def _check_same_data(results: Sequence[Result]) -> None:
    digests: dict[str, str] = {}
    for result in results:
        if digests.setdefault(result.dataset, result.data) != result.data:
            raise ValueError(
                f"the results for {result.dataset} come from different data, so cannot share a "
                "report; run them again on one copy"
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
