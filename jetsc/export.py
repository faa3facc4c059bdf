"""A stream's whole step as one ONNX file, converted from the JAX function. See docs/export.md."""

import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.storage.files import replacing
from jetsc.training.familiarity import CAUSES
from jetsc.version import __version__

OPSET = 21
FORMAT_VERSION = 2  # of the inputs, the outputs and the metadata

_TRIAL_SAMPLES, _TRIAL_GAPS = 24, 0.1
_TOLERANCE = 1e-3  # of a probability; rounding alone stays far below it

Step = Callable[[Array, Array], dict[str, Array]]


def write_onnx(fitted: Any, stepper: Any, path: str | os.PathLike[str], **notes: Any) -> None:
    """Write `stepper`, which is the classifier's or monitor's `fitted`, as the file `path`.

    `notes` go into the metadata, as JSON. Nothing is written unless onnxruntime agrees with JAX.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise ValueError(f"export writes a file whose name ends in .onnx, not {path}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent}")
    _load_converter()
    step, state = _one_stream(stepper)
    samples = _trial_samples(fitted.scaler)
    with jax.enable_x64():  # A raw sample may need more digits than float32 has.
        content = _convert(step, samples[0], state, _metadata(fitted) | notes)
        _check_agreement(content, step, samples, state)
    with replacing(path) as file:
        file.write(content)


def _one_stream(stepper: Any) -> tuple[Step, np.ndarray]:
    """The step from a sample (channels,) and a state to outputs by name, and the first state.

    The state is one float64 vector, which holds every other type exactly. Its first number is 0
    until the stream has started, so that a caller needs only zeros. Then it is 1, or an operator's
    command. onnxruntime's time goes with the number of operators. So arrays of one type lie
    together and are cast as one, with vectors apart from the others: those are cut from a row, and
    few then need reshaping.
    """
    blanks, structure = jax.tree.flatten(jax.device_get(jax.jit(lambda: stepper.start(1))()))
    runs: dict[tuple[np.dtype, tuple[int, ...]], list[int]] = {}
    for number, blank in enumerate(blanks):
        runs.setdefault((blank.dtype, (1, -1) if blank.ndim > 1 else (-1,)), []).append(number)
    sizes = [[blanks[number].size for number in numbers] for numbers in runs.values()]

    def unpack(state: Array) -> Any:
        (started, *pieces), leaves = lax.split(state, [1, *map(sum, sizes)]), list(blanks)
        is_new = started[0] == 0
        for ((dtype, shape), numbers), piece, own in zip(runs.items(), pieces, sizes, strict=True):
            parts = lax.split(piece.astype(dtype).reshape(shape), own, axis=len(shape) - 1)
            for number, part in zip(numbers, parts, strict=True):
                blank, leaf = blanks[number], part.reshape(blanks[number].shape)
                leaves[number] = jnp.where(is_new, blank, leaf) if blank.any() else leaf
        return jax.tree.unflatten(structure, leaves)

    def pack(leaves: list[Array]) -> Array:
        pieces = (
            jnp.concatenate([leaves[number].reshape(shape) for number in numbers], len(shape) - 1)
            for (_, shape), numbers in runs.items()
        )
        return jnp.concatenate([np.ones(1), *(own.astype(float).reshape(-1) for own in pieces)])

    def step(sample: Array, state: Array) -> dict[str, Array]:
        obeyed = stepper.obey(unpack(state), state[:1].astype(np.int32))
        new, status = stepper.step(obeyed, sample[None])
        outputs = {name: value[0] for name, value in status._asdict().items()}
        return outputs | {"next_state": pack(jax.tree.leaves(new))}

    return step, np.zeros(1 + sum(map(sum, sizes)))


def _metadata(fitted: Any) -> dict[str, Any]:
    fault_codes, reading = np.arange(1 + len(CAUSES) * fitted.shape.channels), fitted.reading or {}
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
    """Import jax2onnx, and teach it that `unfused` changes nothing."""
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
    _select_flags_as_bytes(model)
    _drop_loose_ends(model)
    passes.ClearMetadataAndDocStringPass()(model)
    _attach(model, metadata)
    return onnx_ir.to_proto(model).SerializeToString()


def _attach(model: Any, metadata: dict[str, Any]) -> None:
    """As the file's metadata, and as the output `about`: onnxruntime-web reads only outputs."""
    import onnx_ir

    model.metadata_props.update({name: json.dumps(value) for name, value in metadata.items()})
    text = onnx_ir.tensor(np.frombuffer(json.dumps(metadata).encode(), np.uint8))
    about = onnx_ir.val("about", text.dtype, [text.size])
    model.graph.append(onnx_ir.node("Constant", [], {"value": text}, outputs=[about]))
    model.graph.outputs.append(about)


def _select_flags_as_bytes(model: Any) -> None:
    """onnxruntime has no `Where` between booleans, which ONNX allows and jax2onnx writes."""
    import onnx_ir
    from onnx_ir import DataType

    for node in list(model.graph.all_nodes()):
        if node.op_type == "Where" and node.outputs[0].dtype == DataType.BOOL:
            condition, *choices = node.inputs
            casts = [onnx_ir.node("Cast", [flags], {"to": DataType.UINT8}) for flags in choices]
            where = onnx_ir.node("Where", [condition, *(cast.outputs[0] for cast in casts)])
            back = onnx_ir.node("Cast", where.outputs, {"to": DataType.BOOL})
            onnx_ir.convenience.replace_nodes_and_values(
                node.graph, node, [node], [*casts, where, back], node.outputs, back.outputs
            )


def _drop_loose_ends(model: Any) -> None:
    """onnxruntime warns of unused constants, and of inner shapes that jax2onnx noted wrongly."""
    used = {value for node in model.graph.all_nodes() for value in node.inputs}
    for graph in model.graphs():
        for name, value in list(graph.initializers.items()):
            if value not in used and not value.is_graph_output():
                del graph.initializers[name]
        for value in (value for node in graph for value in node.outputs):
            if not value.is_graph_output():
                value.shape = None


def _trial_samples(scaler: Any) -> np.ndarray:
    """Raw noise (time, channels) of the training data's size, with some readings missing."""
    rng, shape = np.random.default_rng(0), (_TRIAL_SAMPLES, len(scaler.centre))
    noise = scaler.centre + scaler.scale * rng.normal(size=shape)
    return np.where(rng.random(shape) < _TRIAL_GAPS, np.nan, noise)


def _check_agreement(content: bytes, step: Step, samples: np.ndarray, state: np.ndarray) -> None:
    """A model of the user's own may hold what jax2onnx converts wrongly, or onnxruntime lacks."""
    import onnxruntime

    ours, compiled = {"next_state": state}, jax.jit(step)
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        for sample in samples:
            ours = compiled(sample, ours["next_state"])
            proba, state = session.run(["proba", "next_state"], {"sample": sample, "state": state})
            if not np.allclose(proba, ours["proba"], rtol=0, atol=_TOLERANCE):
                raise ValueError("its probabilities differ from jetsc's")
    except Exception as error:  # onnxruntime's errors have no common base
        raise ValueError(f"the converted step fails in onnxruntime: {error}") from error
