"""The EA-ConvNet's fast forms against the network as its paper prints it."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jetsc
from jetsc.models.convnet import literal
from jetsc.ops import convolution
from jetsc.training import Shape, step
from jetsc.training.optimisers import unflatten
from jetsc.training.padding import pad_variables

POOL, SHAPE = 2, Shape(1, 70, 3)
LENGTHS, CODES = np.int32([70, 47, 1]), np.int32([2, 0, 1])
MODEL = jetsc.EAConvNet.paper(pool=POOL, dropout=0.0, weight_decay=0.01, batch=3)
NETWORK = MODEL.network(SHAPE)
X = np.random.default_rng(0).normal(size=(SHAPE.horizon, 3, 1)).astype(np.float32)


@pytest.fixture(autouse=True)
def full_precision():
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(scope="module")
def weights():
    drawn = literal.initial_weights(SHAPE.horizon, SHAPE.classes, np.random.default_rng(1))
    return jax.tree.map(lambda array: np.asarray(array) / 4, drawn)


def as_params(weights):
    trunk = {}
    for depth, layers in enumerate(zip(*weights.branches, strict=True)):
        trunk |= {f"kernel_{depth}_{n}": layer.weights for n, layer in enumerate(layers)}
        trunk[f"bias_{depth}"] = np.concatenate([layer.bias for layer in layers])
    head = {"weights": weights.output.weights[:, None], "bias": weights.output.bias[None]}
    return {"trunk": trunk, "head": head}


def test_every_form_gives_the_papers_logits(weights):
    times, keep = np.array([1, 3, 8, 47, 70]), np.ones((3, NETWORK.dropout_width), np.float32)
    wanted = jax.jit(lambda w: [literal.logits(w, X[:t, 0], POOL) for t in times])(weights)

    @jax.jit
    def forms(variables):
        def at_each_time(method, *more):
            def at(time):
                return NETWORK.apply(variables, X, time.repeat(3), *more, method=method)

            return jax.lax.map(at, times)

        streamed = NETWORK.apply(variables, X, method=jetsc.Network.__call__)
        prefixes = [NETWORK.apply(variables, X)[times - 1], streamed[times - 1]]
        windows = at_each_time("window_logits", keep)[np.arange(5), (times - 1) // NETWORK.stride]
        return [*prefixes, at_each_time("truncated"), at_each_time("end_logits", keep), windows]

    for found in forms({"params": as_params(weights)}):
        assert_allclose(found[:, 0], wanted, atol=1e-4)


def test_a_training_step_is_one_of_algorithm_1(weights, monkeypatch):
    monkeypatch.setattr(convolution, "_MAX_DIRECT_WORK", 0)  # So that transforms are tested too.
    monkeypatch.setattr(convolution, "_MAX_DIRECT_TAPS", 4)
    monkeypatch.setattr(step, "draw_truncation", lambda *_: LENGTHS)
    program, params = MODEL.program(SHAPE), as_params(weights)
    variables = pad_variables(NETWORK, {"params": params})
    state = step.initial_state(program, variables, MODEL.hyperparameters())
    # From mean squares of zero, a first step would show only the gradient's sign.
    moments = jax.tree.map(lambda zeros: zeros + 1, state.weights.moments)
    state = state._replace(weights=state.weights._replace(moments=moments))
    batch = step.Batch(X.transpose(1, 2, 0), np.full(3, SHAPE.horizon), CODES)
    fast = jax.jit(lambda state: step.train_step(program, state, batch, 1.0, jax.random.key(0)))

    @jax.jit
    def slow(weights):
        truncated = [X[:length, case] for case, length in enumerate(LENGTHS)]
        gradient = jax.grad(literal.loss)(weights, truncated, CODES, POOL, np.ones((3, 1)))
        squares = jax.tree.map(jax.numpy.ones_like, weights)
        return literal.rmsprop(weights, squares, gradient, 1.0, 0.01)[0]

    found, wanted = unflatten(NETWORK, fast(state).params), as_params(slow(weights))
    for before, actual, expected in zip(
        *map(jax.tree.leaves, (params, found, wanted)), strict=True
    ):
        assert_allclose(actual, expected, atol=1e-4 * np.abs(expected - before).max())


def test_algorithm_1_lowers_the_loss_until_it_is_told_to_stop():
    x, labels, losses = np.float32([[1, 2, 3], [-1, -2, -3]]), np.arange(2), []
    judge = jax.jit(lambda w: literal.loss(w, x[..., None], labels, 3, np.ones((2, 1))))

    def should_stop(weights):
        losses.append(judge(weights))
        return len(losses) == 6

    rng = np.random.default_rng(0)
    literal.train(x, labels, 1 - 1e-9, should_stop, rng, dropout=0, rate=1e-4, batch=4)
    assert len(losses) == 6
    assert losses[-1] < losses[0] / 2
