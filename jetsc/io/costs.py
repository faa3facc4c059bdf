"""The table of costs that the min-cost rule takes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from jetsc.io.formats import parse
from jetsc.io.layout import shown_decimal
from jetsc.io.options import ReadOptions
from jetsc.io.sources import naming
from jetsc.io.table import Table
from jetsc.series.labels import label_codes


def read_costs(path: Path, classes: np.ndarray, decimal: str | None = None) -> np.ndarray:
    """The cost matrix (true class, answer) in the order of `classes`, whatever the file's."""
    options, count = ReadOptions(header=True, decimal=decimal), len(classes)
    with naming(path):
        table = parse(path, options)[1]
        if isinstance(table, Table) and (len(table.rows), len(table.names)) == (count, count + 1):
            table = replace(table, decimal=shown_decimal(table, options) or ".")
            costs = table.numbers(range(1, count + 1))
            truths = label_codes(classes, table.text(0).at(), count)
            answers = label_codes(classes, table.names[1:], count)
            if sorted(truths) == sorted(answers) == list(range(count)):
                return costs[np.ix_(truths.argsort(), answers.argsort())]
    raise ValueError(
        f"{path} must be a table of costs with each of the labels "
        f"({', '.join(map(str, classes)):.200}) once in its first row and once in its first column"
    )
