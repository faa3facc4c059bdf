"""Each fast operator against a slow, obvious one, on this platform and as lowered for a GPU."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jetsc
from jetsc.ops import convolution, pooling, running, spectral
from jetsc.ops.fusion import unfused
from jetsc.series.splits import Split
from jetsc.training import Examples, Run, Shape, optimisers, step
from jetsc.training.layout import Layout


@pytest.fixture(autouse=True)
def full_precision():
    with jax.default_matmul_precision("highest"):
        yield


def by_loops(x, kernel, dy):
    """A causal convolution and its two gradients, a tap at a time."""
    y, dx, dkernel = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(kernel)
    for time in range(len(x)):
        for lag in range(min(len(kernel), time + 1)):
            y[time] += x[time - lag] @ kernel[-1 - lag]
            dx[time - lag] += dy[time] @ kernel[-1 - lag].T
            dkernel[-1 - lag] += x[time - lag].T @ dy[time]
    return y, dx, dkernel


def in_windows_of_3(x, kernel):
    windows = convolution.by_window(spectral.spectral, x, kernel, 3)
    return windows.reshape(-1, *windows.shape[2:])[: len(x)]


FORMS = [convolution.as_product, convolution.direct, spectral.spectral, in_windows_of_3]


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.__name__)
@pytest.mark.parametrize(("time", "taps", "inputs"), [(5, 8, 3), (301, 14, 2), (64, 9, 5)])
def test_every_convolution_and_its_gradients(form, time, taps, inputs):
    rng = np.random.default_rng(time)
    shapes = [(time, 2, inputs), (taps, inputs, 4), (time, 2, 4)]
    x, kernel, dy = (rng.normal(size=shape).astype(np.float32) for shape in shapes)

    @jax.jit
    def both_ways(x, kernel):
        y, pull_back = jax.vjp(form, x, kernel)
        return y, *pull_back(dy)

    for actual, expected in zip(both_ways(x, kernel), by_loops(x, kernel, dy), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-4)


@pytest.mark.parametrize("platform", ["cpu", "default"])
def test_both_forms_of_the_reductions(platform, monkeypatch):
    monkeypatch.setattr(lax, "platform_dependent", lambda *x, **forms: forms[platform](*x))
    x = np.random.default_rng(0).normal(size=(11, 3)).astype(np.float32)
    both = jax.jit(lambda x: [running.accumulate(op, x) for op in (jnp.add, jnp.maximum)])
    total, maximum = both(x)
    np.testing.assert_allclose(total, x.cumsum(axis=0), atol=1e-5)
    np.testing.assert_array_equal(maximum, np.maximum.accumulate(x.clip(0)))
    sums = running.sum_of(lambda a, b: (a, a * b), x, x[:, :1])
    np.testing.assert_allclose(sums, [x.sum(axis=0), x[:, 0] @ x], atol=1e-5)


def test_max_pool_and_its_gradient_ignore_what_is_past_the_end():
    z = np.random.default_rng(0).normal(size=(8, 3, 2)).astype(np.float32)
    lengths = np.array([8, 4, 1])
    expected, gradient = np.zeros((3, 3, 2)), np.zeros_like(z)
    for case, length in enumerate(lengths):
        for start in range(0, length, 3):
            window = z[start : min(start + 3, length), case]
            expected[start // 3, case] = window.max(axis=0)
            gradient[start + window.argmax(axis=0), case, [0, 1]] = 1
    within = np.arange(0, 8, 3)[:, None, None] < lengths[None, :, None]
    pool = jax.jit(lambda z: pooling.max_pool(running.in_windows(z, 3), lengths) * within)
    np.testing.assert_array_equal(pool(z), expected)
    np.testing.assert_array_equal(jax.grad(lambda z: pool(z).sum())(z), gradient)


def test_a_provisional_pool_is_the_maximum_so_far():
    windows = np.random.default_rng(0).normal(size=(2, 11, 3, 2)).astype(np.float32)
    pooled = np.reshape(jax.jit(pooling.provisional_pool)(windows), windows.shape)
    for place, sample in np.ndindex(11, 3):
        seen = np.concatenate([windows[:, :place, -1], windows[:, place, sample, None]], axis=1)
        np.testing.assert_array_equal(pooled[:, place, sample], seen.max(axis=1))


def test_a_tie_in_a_pool_credits_one_sample():
    def pooled(windows):
        return pooling.max_pool(windows, np.array([300])).sum()

    windows = np.zeros((1, 300, 1, 1), np.float32)
    windows[:, -2:] = 1
    assert np.flatnonzero(jax.jit(jax.grad(pooled))(windows)).tolist() == [298]


def test_unfusing_changes_no_value_and_stops_fusion_on_a_cpu_only():
    def function(x):
        return jnp.square(unfused(jnp.sin(x))).sum()

    x = np.linspace(0, 1, 6, dtype=np.float32).reshape(2, 3)
    gradient = jax.jit(jax.vmap(jax.grad(function)))
    np.testing.assert_allclose(gradient(x), np.sin(2 * x), atol=1e-6)
    assert "inlineable" not in gradient.trace(x).lower(lowering_platforms=("cuda",)).as_text()
    on_cpu = jax.device_put(x, jax.devices("cpu")[0])
    assert " call(" in gradient.lower(on_cpu).compile().as_text()


@pytest.mark.parametrize("platform", ["cpu", "default"])
def test_muon_orthogonalises_the_kernels_steps_and_leaves_the_rest_to_adam(platform, monkeypatch):
    monkeypatch.setattr(lax, "platform_dependent", lambda *x, **forms: forms[platform](*x))
    network = jetsc.EAConvNet().network(Shape(1, 30, 3))
    gradient = random_variables(network, 1.0)["params"]
    vector = optimisers.flatten(gradient)

    def first_step(name):
        optimiser = optimisers.descent_direction(name, network, 0.0)
        direction, _ = optimiser.update(vector, optimisers.initial_moments(name, network), vector)
        return optimisers.unflatten(network, direction)

    muon, adam = jax.jit(lambda: [first_step("muon"), first_step("adam")])()
    for name, array in gradient["trunk"].items():
        wanted = adam["trunk"][name]
        if name.startswith("kernel"):
            left, values, right = np.linalg.svd(
                array.reshape(-1, array.shape[-1]), full_matrices=False
            )
            values = values / np.linalg.norm(values)
            for _ in range(5):
                values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
            wanted = 0.4 * np.sqrt(max(len(left), array.shape[-1])) * (left * values) @ right
        np.testing.assert_allclose(muon["trunk"][name].ravel(), wanted.ravel(), atol=2e-3)
    jax.tree.map(np.testing.assert_array_equal, muon["head"], adam["head"])


def random_variables(network, spread):
    rng = np.random.default_rng(0)
    blank = network.blank_variables()
    return jax.tree.map(lambda a: np.float32(rng.normal(0, spread, a.shape)), blank)


def test_sinn_is_equations_3_to_5():
    network = jetsc.SINN(nodes=2).network(Shape(2, 6, 3))
    variables = random_variables(network, 0.7)
    params = variables["params"]
    x = np.random.default_rng(1).normal(size=(6, 2, 2)).astype(np.float32)
    x[:, 1] = params["centres"][..., 4]
    proba = np.exp(jax.jit(network.apply)(variables, x))

    alpha, w, b = np.exp(params["log_scales"]), 1, -params["centres"]
    p = np.exp(params["shepard"]["log_exponent"])
    u = np.exp(params["shepard"]["outputs"])
    u /= u.sum(axis=1, keepdims=True)
    for seen in range(1, 7):
        inverse = []
        for i in range(6):
            phi = np.abs(alpha[:seen, :, i] * (w * x[:seen, 0] + b[:seen, :, i]))
            inverse.append(phi.sum() ** -p)
        expected = sum(u[i] * inverse[i] for i in range(6)) / sum(inverse)
        np.testing.assert_allclose(proba[seen - 1, 0], expected, atol=1e-5)
        np.testing.assert_allclose(proba[seen - 1, 1], u[4], atol=1e-3)  # Equation 2, at a node.


def test_sinns_training_gradient_is_that_of_its_plain_distances():
    network = jetsc.SINN(nodes=2).network(Shape(2, 53, 3))
    x = np.random.default_rng(1).normal(size=(53, 3, 2)).astype(np.float32)
    lengths, variables = np.array([53, 20, 1]), random_variables(network, 0.7)

    def gradient(*arguments, method):
        def loss(variables):
            return jnp.sin(network.apply(variables, x, lengths, *arguments, method=method)).sum()

        return jax.tree.leaves(jax.jit(jax.grad(loss))(variables))

    for fast, plain in zip(
        gradient(None, method="end_logits"), gradient(method="truncated"), strict=True
    ):
        np.testing.assert_allclose(fast, plain, atol=1e-4 * np.abs(plain).max())


@pytest.mark.parametrize("model", [jetsc.EAConvNet(pool=2), jetsc.SINN(nodes=1)])
def test_training_sees_the_logits_that_scoring_gives(model):
    network = model.network(Shape(1, 30, 3))
    x = np.random.default_rng(0).normal(size=(30, 2, 1)).astype(np.float32)
    lengths, keep = np.array([30, 21]), np.ones((2, network.dropout_width), np.float32)

    @jax.jit
    def all_three(variables):
        trained = (
            network.apply(variables, x, lengths, keep, method=m)
            for m in ("window_logits", "end_logits")
        )
        return network.apply(variables, x), *trained

    scored, windows, ends = map(np.asarray, all_three(random_variables(network, 0.1)))
    finished = scored[network.stride - 1 :: network.stride]
    np.testing.assert_allclose(windows[: len(finished), 0], finished[:, 0], atol=1e-4)
    np.testing.assert_allclose(windows[-1, 0], scored[-1, 0], atol=1e-4)
    np.testing.assert_allclose(ends, scored[lengths - 1, [0, 1]], atol=1e-4)


@pytest.mark.parametrize("name", ["convnet", "convnet-paper", "sinn", "rocket"])
def test_scoring_and_training_lower_for_cuda(name):
    def lowered(function, *arguments):
        traced = jax.jit(function).trace(*arguments)
        return traced.lower(lowering_platforms=("cuda",)).as_text()

    model, shape = jetsc.MODELS[name], Shape(1, 200, 3)
    network = model.network(shape)
    text = lowered(network.apply, network.blank_variables(), np.zeros((200, 2, 1), np.float32))
    if name != "rocket":
        rows = np.arange(6, dtype=np.int32)
        data = Examples(np.zeros((6, 1, 200), np.float32), 0 * rows + 200, rows % 3, rows)
        run = Run(model.with_most_steps(3), shape, data, Split(rows, rows), 0)
        blank = Layout(run.program, (None,), 1, True).blank_round()
        one_round = functools.partial(step.run_round, run.program, fixed=True)
        text += lowered(one_round, run.state, jax.tree.map(lambda leaf: leaf[0, 0], blank))
        # The only loops are over the steps and over Muon's iterations, and both have constant
        # lengths, so the GPU never waits for the host.
        conditions = re.findall(r"cond \{(.*?)\} do", text, re.DOTALL)
        limits = [re.search(r"constant dense<(\d+)>", condition)[1] for condition in conditions]
        assert sorted(limits) == ["10", "5"][: 1 + (name == "convnet")]
        assert "stablehlo.convolution" not in text  # cuDNN would break the round's graph.
        # This would be the CPU's Fourier transform of a 48 by 48 kernel.
        assert "x2304xf32" not in text
    assert "stablehlo.dot_general" in text
    assert "callback" not in text
