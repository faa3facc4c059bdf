"""Time an exported ONNX model, in a process that imports neither JAX nor jetsc."""

from typing import Any

import numpy as np
import onnxruntime

STEPS = 100


def steps(path: str) -> dict[str, Any]:
    """A call that takes a new stream through STEPS samples of noise, on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    (channels,), (size,) = (given.shape for given in session.get_inputs())
    samples = np.random.default_rng(0).normal(size=(STEPS, channels))
    names = [output.name for output in session.get_outputs()]

    def one_stream() -> None:
        state = np.zeros(size)
        for sample in samples:
            outputs = session.run(None, {"sample": sample, "state": state})
            state = outputs[names.index("next_state")]

    return {"call": one_stream, "steps": STEPS, "state_kb": 8 * size / 1000}
