"""Reading the misclassification cost matrix that the minimum-cost stopping rule takes."""

from pathlib import Path

import numpy as np
from jaxtyping import Float, Shaped

from jetsc.io.decode.gather import decode_table
from jetsc.io.errors import Ambiguous, prefixing_errors
from jetsc.io.hints import Hints
from jetsc.series.labels import label_codes
from jetsc.series.schema import Schema


def read_costs(
    path: Path, classes: Shaped[np.ndarray, " classes"], decimal: str | None = None
) -> Float[np.ndarray, "classes classes"]:
    """Read a cost matrix whose rows are true classes and whose columns are predictions.

    The file has the labels in its first row and first column, in any order. Both axes of the result
    follow the order of `classes`.
    """
    schema, count = Schema(header=True, decimal=decimal), len(classes)
    with prefixing_errors(path):
        table = decode_table(path, Hints(schema))
        if (len(table.rows), len(table.names)) == (count, count + 1):
            try:
                costs = table.numbers(range(1, count + 1), schema)
            except Ambiguous as error:  # The options that it suggests do not apply to this table.
                raise ValueError(error.cause) from None
            true_codes = label_codes(classes, table.text(0).at(), count)
            predicted_codes = label_codes(classes, table.names[1:], count)
            if sorted(true_codes) == sorted(predicted_codes) == list(range(count)):
                return costs[np.ix_(true_codes.argsort(), predicted_codes.argsort())]
    raise ValueError(
        f"{path} must be a table of costs with each of the labels "
        f"({', '.join(map(str, classes)):.200}) once in its first row and once in its first column"
    )
