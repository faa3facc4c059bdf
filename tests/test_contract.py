"""The one rule that every model keeps: row t - 1 is the answer for the first t samples alone."""

import inspect

import jax
import jax.numpy as jnp
import jaxtyping
import numpy as np
import pytest
from conftest import SMALL

import jetsc
from jetsc import Shape
from jetsc.testing import check_classifier
from jetsc.training import Examples, GradientNetwork, Network, prepare
from jetsc.training.network import prefix_logits, step_logits

TOLERANCE = 1e-4


@pytest.fixture
def clf(name, fitted):
    return fitted(name, ragged=True)


@pytest.fixture
def x(ragged_toy):
    return ragged_toy[1].x[:6]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=TOLERANCE, rtol=0, equal_nan=False)


def test_it_learns(clf, ragged_toy):
    _, test = ragged_toy
    assert np.mean(clf.predict(test.x) == test.y) >= 0.9


def test_every_built_in_family_is_on_the_list():
    assert {type(model) for model in jetsc.MODELS.values()} <= set(map(type, SMALL.values()))


def test_the_contract_suite(clf, x):
    check_classifier(clf, x)


def test_a_slice_and_a_lone_series_give_the_rows_of_the_batch(clf, x):
    proba = clf.prefix_proba(x)
    for seen in (1, 2, 13):
        assert_close(clf.predict_proba(list(x[..., :seen])), proba[:, seen - 1])
    assert_close(clf.prefix_proba(x[2:3]), proba[2:3])


def test_rows_repeat_over_gaps_padding_and_past_the_horizon(clf, ragged_toy):
    x = np.concatenate([np.nan_to_num(ragged_toy[1].x[:1]), np.ones((1, 2, 5))], axis=-1)
    x[..., :2] = x[..., 10:13] = np.nan
    (proba,) = clf.prefix_proba(x)
    assert_close(proba[:2], [clf.priors] * 2)
    assert (proba[10:13] == proba[9]).all()
    assert (proba[clf.horizon :] == proba[clf.horizon - 1]).all()
    assert_close(clf.predict_proba(np.full((1, 2, 5), np.nan)), [clf.priors])


def three_ways(network, variables, x):
    """Probabilities (time, cases, classes) by the fast pass, the plain vmap, and stepping."""
    cases = x.shape[1]

    def whole_model(seen):
        future = jnp.arange(len(x))[:, None, None] >= seen
        lengths = jnp.full(cases, seen)
        return network.apply(variables, jnp.where(future, 1e6, x), lengths, method="truncated")

    def step(state, time):
        return network.apply(variables, state, x[time], jnp.full(cases, time), method="step")

    fast = network.apply(variables, x)
    plain = jax.vmap(whole_model)(jnp.arange(1, len(x) + 1))
    stepped = jax.lax.scan(step, network.start(cases), jnp.arange(len(x)))[1]
    return [jax.nn.softmax(logits) for logits in (fast, plain, stepped)]


def assert_three_ways_agree(network, variables, x):
    with jax.default_matmul_precision("highest"):
        fast, plain, stepped = jax.jit(three_ways, static_argnums=0)(network, variables, x)
    assert np.ptp(np.asarray(fast), axis=0).max() > 0.01
    assert_close(fast, plain)
    assert_close(stepped, plain)


@pytest.mark.parametrize(
    ("model", "length"),
    [(jetsc.EAConvNet.paper(), 50), (jetsc.EAConvNet(pool=1, head="sinn"), 9)],
)
def test_other_convnets_with_random_weights_agree_too(model, length):
    rng = np.random.default_rng(length)
    network = model.network(Shape(1, length, 3))
    variables = jax.tree.map(
        lambda blank: rng.normal(0, 0.1 if blank.size > 9 else 2, blank.shape).astype(np.float32),
        network.blank_variables(),
    )
    if model.head == "sinn":
        variables["params"]["head"]["shepard"]["log_exponent"] = np.float32(3.5)
    assert_three_ways_agree(network, variables, rng.normal(size=(length, 2, 1)).astype(np.float32))


def test_a_real_slice_through_the_plain_network_agrees(clf, x):
    scaled = clf.scaled(x).transpose(2, 0, 1)
    plain = jax.jit(lambda x: clf.network.apply(clf.variables, x, lengths, method="truncated"))
    lengths = np.full(len(x), 13)
    observed = ~np.isnan(x[..., 12]).all(axis=1)
    with jax.default_matmul_precision("highest"):
        proba = clf.calibration.apply(plain(scaled[:13]), 13)
    assert_close(proba[observed], clf.prefix_proba(x)[observed, 12])


def test_variables_have_the_declared_structure(clf):
    def shapes(variables):
        return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), variables)

    assert shapes(clf.variables) == shapes(clf.network.blank_variables())


@pytest.fixture
def typechecked():
    beartype = pytest.importorskip("beartype").beartype
    return jaxtyping.jaxtyped(typechecker=beartype)


BOUNDARY = ("start", "step", "__call__", "truncated", "window_logits", "end_logits", "feature_maps")


@pytest.mark.parametrize("model", [*jetsc.MODELS, "outside"])
def test_arrays_have_their_annotated_types_and_axes(model, typechecked, monkeypatch):
    channels, time, classes, cases = 2, 7, 3, 5  # They all differ, so no two axes can be confused.
    network = (SMALL | jetsc.MODELS)[model].network(Shape(channels, time, classes))
    for kind in type(network).__mro__:
        for method in BOUNDARY:
            if issubclass(kind, Network) and method in vars(kind):
                monkeypatch.setattr(kind, method, typechecked(vars(kind)[method]))

    def call_everything(variables):
        x, lengths = jnp.zeros((time, cases, channels)), jnp.full(cases, time)
        by_prefix = typechecked(prefix_logits)(network, variables, x.transpose(1, 2, 0))
        state = network.start(cases)
        _, stepped = typechecked(step_logits)(network, variables, state, x[0], lengths - 1)
        logits = [by_prefix[:, -1], stepped]
        logits.append(network.apply(variables, x, lengths, method="truncated"))
        if isinstance(network, GradientNetwork):
            keep = jnp.ones((cases, network.dropout_width))
            logits.append(network.apply(variables, x, lengths, keep, method="window_logits")[-1])
            logits.append(network.apply(variables, x, lengths, keep, method="end_logits"))
        if hasattr(network, "feature_maps"):
            network.apply(variables, x, method="feature_maps")
        with pytest.raises(jaxtyping.TypeCheckError):  # The series must be time-major.
            network.apply(variables, x.swapaxes(0, 1), lengths, method="truncated")
        return logits

    logits = jax.eval_shape(call_everything, network.blank_variables())
    assert {found.shape for found in logits} == {(cases, classes)}
    typechecked(type(network).output_times.fget)(network)


def test_prepared_examples_have_their_annotated_types_and_axes(ragged_toy):
    data = prepare(ragged_toy[0].x, ragged_toy[0].y, "global").data
    with jaxtyping.jaxtyped("context"):
        for field, annotation in inspect.get_annotations(Examples).items():
            assert isinstance(getattr(data, field), annotation), field


def test_running_normalisation_ignores_offset_and_gain(name, fitted, x):
    clf = fitted(name, ragged=True, normalise="running")
    moved = x * np.array([[37.0], [0.002]]) + np.array([[-1e4], [5.0]])
    assert_close(clf.prefix_proba(moved), clf.prefix_proba(x))
    assert (clf.decide(moved).time == clf.decide(x).time).all()
    assert (clf.decide(moved).label == clf.decide(x).label).all()


def test_streams_agree_on_channels_that_seldom_change(small):
    rng, y = np.random.default_rng(0), np.arange(90) % 2
    x = rng.normal(size=(90, 12, 1)) + (rng.random((90, 12, 40)) < 0.01).cumsum(axis=-1)
    x[:, 0, 20:] += y[:, None]
    clf = jetsc.fit(small["rocket"], x[:60], y[:60])
    updates = clf.streams().push_array(range(30), x[60:])
    assert_close(updates.proba, clf.predict_proba(x[60:]))
