"""The table of costs that the min-cost rule takes."""

from pathlib import Path

import numpy as np

from jetsc.io.decode.gather import decode_table
from jetsc.io.errors import Ambiguous, naming
from jetsc.io.hints import Hints
from jetsc.series.labels import label_codes
from jetsc.series.schema import Schema


def read_costs(path: Path, classes: np.ndarray, decimal: str | None = None) -> np.ndarray:
    """The cost matrix (true class, answer) in the order of `classes`, whatever the file's."""
    schema, count = Schema(header=True, decimal=decimal), len(classes)
    with naming(path):
        table = decode_table(path, Hints(schema))
        if (len(table.rows), len(table.names)) == (count, count + 1):
            try:
                costs = table.numbers(range(1, count + 1), schema)
            except Ambiguous as error:  # The options that it offers are not for this table.
                raise ValueError(error.cause) from None
            truths = label_codes(classes, table.text(0).at(), count)
            answers = label_codes(classes, table.names[1:], count)
            if sorted(truths) == sorted(answers) == list(range(count)):
                return costs[np.ix_(truths.argsort(), answers.argsort())]
    raise ValueError(
        f"{path} must be a table of costs with each of the labels "
        f"({', '.join(map(str, classes)):.200}) once in its first row and once in its first column"
    )
