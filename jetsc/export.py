"""Export of a classifier or monitor to ONNX. docs/export.md describes the file.

The file holds the step of one stream: it maps a raw sample and a state vector to the outputs and
the next state. It is converted from the JAX function by jax2onnx, and checked in onnxruntime.
"""

import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.fitted import Fitted
from jetsc.storage.files import replacing
from jetsc.streaming.step import BaseStepper, StreamState
from jetsc.training.familiarity import CAUSES
from jetsc.training.scaling import Scaler
from jetsc.version import __version__

if TYPE_CHECKING:
    import onnx_ir

OPSET = 21
FORMAT_VERSION = 2  # This versions the file's inputs, outputs and metadata.

# The converted step is checked against JAX on a short random series with some missing readings.
_TRIAL_SAMPLES = 24
_TRIAL_MISSING_FRACTION = 0.1
_TOLERANCE = 1e-3  # Rounding alone changes a probability by far less than this.

Step = Callable[[Array, Array], dict[str, Array]]


def write_onnx(
    fitted: Fitted, stepper: BaseStepper, path: str | os.PathLike[str], **metadata: Any
) -> None:
    """Write `stepper`, the streaming step of the model `fitted`, as the ONNX file `path`.

    `metadata` is added to the file's metadata as JSON. Nothing is written unless onnxruntime agrees
    with JAX on a trial series.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise ValueError(f"export writes a file whose name ends in .onnx, not {path}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent}")
    _load_converter()
    step, state = _flat_step(stepper)
    samples = _trial_samples(fitted.scaler)
    with jax.enable_x64():  # A raw sample may need more digits than float32 has.
        content = _convert(step, samples[0], state, _metadata(fitted) | metadata)
        _check_agreement(content, step, samples, state)
    with replacing(path) as file:
        file.write(content)


def _flat_step(stepper: BaseStepper) -> tuple[Step, np.ndarray]:
    """Wrap `stepper` as a function of one sample (channels,) and one flat state vector.

    Returns that function, whose outputs are named, and the initial state. The state is float64,
    which holds float32, int32 and booleans exactly. Its first element is 0 for a new stream, so a
    caller can start from zeros. After that it is 1, unless the caller sets it to the code of an
    operator's command to a monitor.
    """
    initial_leaves, structure = jax.tree.flatten(
        jax.device_get(jax.jit(lambda: stepper.start(1))())
    )
    # onnxruntime's time grows with the index of operators, so leaves of one dtype are stored side
    # by side and cast together. Leaves of shape (1,) are grouped apart from those of shape (1, n),
    # so that each group can be split in its own rank and few leaves need reshaping.
    groups: dict[tuple[np.dtype, tuple[int, ...]], list[int]] = {}
    for index, initial in enumerate(initial_leaves):
        groups.setdefault((initial.dtype, (1, -1) if initial.ndim > 1 else (-1,)), []).append(index)
    sizes = [[initial_leaves[index].size for index in indices] for indices in groups.values()]

    def unpack(state: Array) -> StreamState:
        (started, *pieces), leaves = lax.split(state, [1, *map(sum, sizes)]), list(initial_leaves)
        is_new = started[0] == 0
        for ((dtype, shape), indices), piece, widths in zip(
            groups.items(), pieces, sizes, strict=True
        ):
            parts = lax.split(piece.astype(dtype).reshape(shape), widths, axis=len(shape) - 1)
            for index, part in zip(indices, parts, strict=True):
                initial, leaf = initial_leaves[index], part.reshape(initial_leaves[index].shape)
                leaves[index] = jnp.where(is_new, initial, leaf) if initial.any() else leaf
        return jax.tree.unflatten(structure, leaves)

    def pack(leaves: list[Array]) -> Array:
        pieces = (
            jnp.concatenate([leaves[index].reshape(shape) for index in indices], len(shape) - 1)
            for (_, shape), indices in groups.items()
        )
        return jnp.concatenate([np.ones(1), *(piece.astype(float).reshape(-1) for piece in pieces)])

    def step(sample: Array, state: Array) -> dict[str, Array]:
        commanded = stepper.apply_commands(unpack(state), state[:1].astype(np.int32))
        new, status = stepper.step(commanded, sample[None])
        outputs = {name: value[0] for name, value in status._asdict().items()}
        return outputs | {"next_state": pack(jax.tree.leaves(new))}

    return step, np.zeros(1 + sum(map(sum, sizes)))


def _metadata(fitted: Fitted) -> dict[str, Any]:
    fault_codes = np.arange(1 + len(CAUSES) * len(fitted.scaler.centre))
    reading = fitted.reading or {}
    return {
        "format_version": FORMAT_VERSION,
        "jetsc_version": __version__,
        "classes": fitted.classes.tolist(),
        "channels": fitted.channel_names,
        "reasons": fitted.reasons(fault_codes).tolist(),
        **{name: reading.get(name) for name in ("every", "step", "states", "missing")},
    }


@functools.cache
def _load_converter() -> None:
    """Import jax2onnx, and register jetsc's `unfused` primitive with it as an identity."""
    try:
        import flax.nnx  # noqa: F401 (jax2onnx needs it, and hides why it cannot be imported)
        from jax2onnx.plugins.jax.lax.stop_gradient import StopGradientPlugin
        from jax2onnx.plugins.plugin_system import register_primitive
    except ImportError as error:
        raise ValueError(f"exporting needs jetsc's `export` extra ({error})") from error
    register_primitive(jaxpr_primitive="unfused")(type("Unfused", (StopGradientPlugin,), {}))


def _convert(step: Step, sample: np.ndarray, state: np.ndarray, metadata: dict[str, Any]) -> bytes:
    import jax2onnx
    import onnx_ir
    from onnx_ir.passes import common as passes

    inputs = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in (sample, state)]
    names = list(jax.eval_shape(step, *inputs))
    try:
        model = jax2onnx.to_onnx(
            lambda *arrays: jax.tree.leaves(step(*arrays)),
            inputs,
            model_name="jetsc",
            opset=OPSET,
            return_mode="ir",
            input_names=["sample", "state"],
            output_names=names,
        )
    except NotImplementedError as error:
        raise ValueError(f"jax2onnx cannot convert this model's or rule's step: {error}") from error
    _replace_boolean_where(model)
    _silence_warnings(model)
    passes.ClearMetadataAndDocStringPass()(model)
    _attach_metadata(model, metadata)
    return onnx_ir.to_proto(model).SerializeToString()


def _attach_metadata(model: "onnx_ir.Model", metadata: dict[str, Any]) -> None:
    """Store the metadata twice: onnxruntime-web cannot read it, but can read the output `about`."""
    import onnx_ir

    model.metadata_props.update({name: json.dumps(value) for name, value in metadata.items()})
    text = onnx_ir.tensor(np.frombuffer(json.dumps(metadata).encode(), np.uint8))
    about = onnx_ir.val("about", text.dtype, [text.size])
    model.graph.append(onnx_ir.node("Constant", [], {"value": text}, outputs=[about]))
    model.graph.outputs.append(about)


def _replace_boolean_where(model: "onnx_ir.Model") -> None:
    """Cast booleans to bytes around `Where`, as onnxruntime lacks its boolean form."""
    import onnx_ir
    from onnx_ir import DataType

    for node in list(model.graph.all_nodes()):
        if node.op_type == "Where" and node.outputs[0].dtype == DataType.BOOL:
            assert node.graph is not None
            condition, *choices = node.inputs
            casts = [onnx_ir.node("Cast", [flags], {"to": DataType.UINT8}) for flags in choices]
            where = onnx_ir.node("Where", [condition, *(cast.outputs[0] for cast in casts)])
            back = onnx_ir.node("Cast", where.outputs, {"to": DataType.BOOL})
            onnx_ir.convenience.replace_nodes_and_values(
                node.graph, node, [node], [*casts, where, back], node.outputs, back.outputs
            )


def _silence_warnings(model: "onnx_ir.Model") -> None:
    """Remove unused constants and inner shape annotations, which make onnxruntime warn.

    jax2onnx records some of those shapes wrongly.
    """
    used = {value for node in model.graph.all_nodes() for value in node.inputs}
    for graph in model.graphs():
        for name, value in list(graph.initializers.items()):
            if value not in used and not value.is_graph_output():
                del graph.initializers[name]
        for value in (value for node in graph for value in node.outputs):
            if not value.is_graph_output():
                value.shape = None


def _trial_samples(scaler: Scaler) -> np.ndarray:
    """Noise (time, channels) on the scale of the training data, with some readings missing."""
    rng, shape = np.random.default_rng(0), (_TRIAL_SAMPLES, len(scaler.centre))
    noise = scaler.centre + scaler.scale * rng.normal(size=shape)
    return np.where(rng.random(shape) < _TRIAL_MISSING_FRACTION, np.nan, noise)


def _check_agreement(content: bytes, step: Step, samples: np.ndarray, state: np.ndarray) -> None:
    """Raise ValueError unless onnxruntime gives the same probabilities as JAX.

    A user's model may use an operation that jax2onnx converts wrongly, or that onnxruntime lacks.
    """
    import onnxruntime

    expected, compiled = {"next_state": state}, jax.jit(step)
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        for sample in samples:
            expected = compiled(sample, expected["next_state"])
            proba, state = session.run(["proba", "next_state"], {"sample": sample, "state": state})
            if not np.allclose(proba, expected["proba"], rtol=0, atol=_TOLERANCE):
                raise ValueError("its probabilities differ from jetsc's")
    except Exception as error:  # onnxruntime's errors have no common base
        raise ValueError(f"the converted step fails in onnxruntime: {error}") from error
