"""Weka's ARFF format, flat or with a relational attribute for the channels."""

from dataclasses import replace
from typing import IO

import numpy as np
import pandas as pd
from scipy.io import arff

from jetsc.io.table import Table, frame_table
from jetsc.series.arrays import Dataset, pad_series


def read_arff(lines: IO[str]) -> Dataset | Table:
    """Series, or a table for a flat file. A last nominal attribute is the label, as in Weka."""
    records, about = arff.loadarff(lines)
    names, kinds = about.names(), about.types()
    columns = {
        name: np.char.decode(records[name]) if kind == "nominal" else records[name]
        for name, kind in zip(names, kinds, strict=True)
        if kind != "relational"
    }
    if kinds[-1] == "nominal" and "label" not in columns:
        columns["label"] = columns.pop(names[-1])
    if "relational" not in kinds:
        return replace(frame_table(pd.DataFrame(columns)), typed=False)
    if kinds not in (["relational"], ["relational", "nominal"]):
        raise ValueError("expected one relational attribute, then at most a nominal class")
    x = pad_series([np.array(channels.tolist()) for channels in records[names[0]]])
    if not columns:
        return Dataset(x)
    labels = Table(pd.DataFrame(columns), ["label"])
    return Dataset(x, labels.labels(0, np.arange(len(x))))
