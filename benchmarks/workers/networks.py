"""Our EA-ConvNet's training step and every-prefix scoring, and its export to the PyTorch peer."""

import math
import os
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.timing import CLASSES, repeat
from jetsc.compilation import compile_clock
from jetsc.models import FILTERS, MODELS, EAConvNet
from jetsc.series import validation_split
from jetsc.training import Batch, Examples, Lanes, Run, Shape, Variables, train_step

_RECIPE = ("rho", "dropout", "weight_decay", "learning_rate", "batch", "steps")
_VMAP_CHUNK = 10


def random_examples(cases: int, length: int) -> Examples:
    """Standardised random walks of one channel."""
    x = np.random.default_rng(0).normal(size=(cases, 1, length)).cumsum(axis=-1)
    x = (x - x.mean(axis=-1, keepdims=True)) / x.std(axis=-1, keepdims=True)
    codes = np.arange(cases, dtype=np.int32) % CLASSES
    return Examples(x.astype(np.float32), np.full(cases, length, np.int32), codes, np.arange(cases))


def export(model: EAConvNet, shape: Shape, variables: Variables) -> dict[str, Any]:
    """A network's weights and recipe as flat arrays, so that the peer never imports JAX."""
    network, params = model.network(shape), variables["params"]
    return {
        **params["trunk"],
        **{f"head_{name}": value for name, value in params["head"].items()},
        **variables.get("constants", {}),
        **{name: getattr(model, name) or 0 for name in _RECIPE},
        **{name: getattr(network, name) for name in ("pool", "channel_norm", "rich_features")},
        "horizon": shape.horizon,
        "device": "cuda" if jax.default_backend() == "gpu" else "cpu",
    }


def matrix_rate(seconds: float) -> dict[str, Any]:
    """GFLOP/s of a large float32 matrix product in JAX, and what it ran on."""
    size = 1024 if jax.default_backend() == "cpu" else 8192
    matrix = jax.device_put(np.random.default_rng(0).normal(size=(size, size)).astype(np.float32))
    product = jax.jit(lambda a: a @ a)
    product(matrix).block_until_ready()
    taken = np.median(repeat(lambda: product(matrix).block_until_ready(), seconds))
    return {
        "gflops": 2 * size**3 / taken / 1e9,
        "device": jax.devices()[0].device_kind,
        "precision": os.environ.get("JAX_DEFAULT_MATMUL_PRECISION", "default"),
    }


def training_step(length: int, steps: int, bundle: str) -> dict[str, Any]:
    """Time `steps` steps of the paper's recipe as `fit` runs them. FLOP counts are per step."""
    model, shape, data = EAConvNet.paper(), Shape(1, length, CLASSES), random_examples(500, length)
    run = Run(model, shape, data, validation_split(data.codes, 0), seed=0)
    variables = run.variables(run.state.weights.params)
    np.savez(bundle, x=data.x, codes=data.codes, **export(model, shape, variables))
    lanes = Lanes(jax.local_devices()[:1])

    def advance(count: int = steps) -> None:
        (run.state,) = lanes.train([run.replica(np.full(count, model.learning_rate))])

    with compile_clock() as clock:
        advance(2)
    first, *deep = _layer_flops(model.network(shape))
    counts = {
        "flops": _compiled_flops(run, data.take(np.arange(model.batch))),
        "direct_flops": model.batch * (2 * first + 3 * sum(deep)),  # The input has no gradient.
    }
    return {"call": advance, "steps": steps, "compile_s": clock.seconds, **counts}


def _compiled_flops(run: Run, batch: Examples) -> float:
    """XLA's count of the operations in one training step, as lowered for this platform."""
    arguments = (run.state, Batch(*batch[:3]), np.float32(0), jax.random.key(0))
    lowered = jax.jit(partial(train_step, run.program)).lower(*arguments)
    return (lowered.cost_analysis() or {}).get("flops", math.nan)


def scoring(name: str, how: str, length: int, cases: int, bundle: str) -> dict:
    """Score a batch: "every prefix" in one pass, by the "plain vmap", or in a "single pass"."""
    model, shape, data = MODELS[name], Shape(1, length, CLASSES), random_examples(cases, length)
    assert isinstance(model, EAConvNet)
    network: Any = model.network(shape)
    variables = model.initial_variables(shape, data, np.random.default_rng(0))
    np.savez(bundle, x=data.x, **export(model, shape, variables))
    inputs = jax.device_put((variables, data.x.transpose(2, 0, 1)))

    truncated, single = partial(network.apply, method="truncated"), sum(_layer_flops(network))
    if how == "every prefix":
        function, flops = network.apply, single + _provisional_flops(network)
        calls: list[tuple[np.ndarray, ...]] = [()]
    elif how == "single pass":
        function, flops, calls = truncated, single, [(data.lengths,)]
    else:
        function, flops = jax.vmap(truncated, in_axes=(None, None, 0)), single * length
        cuts = np.resize(np.arange(1, length + 1), (-(-length // _VMAP_CHUNK), _VMAP_CHUNK))
        calls = [(np.repeat(chunk[:, None], cases, axis=1),) for chunk in cuts]

    compiled, calls = jax.jit(function), jax.device_put(calls)

    @jax.default_matmul_precision("highest")  # as a classifier scores
    def score(calls: list[tuple[np.ndarray, ...]] = calls) -> list[np.ndarray]:
        return [np.asarray(compiled(*inputs, *call)) for call in calls]

    with compile_clock() as clock:
        score(calls[:1])
    return {"call": score, "compile_s": clock.seconds, "flops": cases * flops}


def _tap_flops(network: Any) -> list[int]:
    """For each layer, the operations of one tap of one branch at one position."""
    return [2 * a * b for a, b in zip((network.inputs, *FILTERS), FILTERS, strict=False)]


def _layer_flops(network: Any) -> list[float]:
    """Each layer's operations on one whole series, were its convolutions computed directly."""
    return [
        flops * sum(taps) * network.shape.horizon / network.pool**layer
        for layer, (flops, taps) in enumerate(zip(_tap_flops(network), network.taps, strict=True))
    ]


def _provisional_flops(network: Any) -> float:
    """The extra work for every prefix: each deep kernel's newest tap and the head, per sample."""
    deep = enumerate(_tap_flops(network)[1:], 1)
    newest = sum(flops * len(network.taps[k]) * (1 - 1 / network.pool**k) for k, flops in deep)
    head = 2 * network.blank_variables()["params"]["head"]["weights"].size
    return (newest + head) * network.shape.horizon
