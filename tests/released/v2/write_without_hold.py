"""Record what the stored monitor said with its hold and off-delay switched off, at commit de3d555.

cd CHECKOUT_OF_de3d555 && PYTHONPATH=. python THIS_FILE
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

import jetsc

if __name__ == "__main__":
    folder = Path(__file__).parent
    monitor = jetsc.load(folder / "monitors" / "pump")
    parameters = monitor.variables["params"]
    unheld = {"params": parameters | {"holds": 0 * parameters["holds"]}}
    monitor = replace(monitor, variables=unheld, patience=0.0)
    x = np.load(folder / "answers" / "monitor.npz")["x"]
    np.savez_compressed(
        folder / "answers" / "monitor-without-hold.npz",
        proba=np.stack([monitor.proba(one) for one in x]),
        first_alarms=[monitor.alarms(one).time[0] for one in x],
    )
