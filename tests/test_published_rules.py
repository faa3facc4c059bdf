"""The five published checkpoint rules, against slow and literal readings of their papers."""

import json
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from simulated_scores import HORIZON, decide, held_out, probabilities, ragged

import jetsc
from jetsc import CALIMERA, ECEC, SR, TEASER, Economy
from jetsc.settings import check_storable, describe, rebuild
from jetsc.stopping import expected_outcome, fit_policy
from jetsc.stopping.one_class import one_class_svms
from jetsc.stopping.replay import rule_folds, subsample
from jetsc.stopping.rules import calimera, sr
from jetsc.testing import check_rule

PUBLISHED = [CALIMERA, Economy, TEASER, ECEC, SR]
TIMES = np.array([7, 14, 20, 27, 34, 40])
LAST = len(TIMES) - 1


class Setting:
    """Training and new series, with a cost written out in full."""

    def __init__(self, classes, alpha, costs=None, delay=None):
        self.classes, self.arguments = classes, (alpha, costs, delay)
        self.train = probabilities(40, classes, rate=0.12)
        self.new = probabilities(60, classes, seed=1, rate=0.12)
        self.errors = alpha * (1 - np.eye(classes) if costs is None else costs)
        self.waits = (1 - alpha) * (delay(TIMES / HORIZON) if delay else TIMES / HORIZON)
        self.series, self.labels = self.train.at(TIMES).scores.astype(float), self.train.codes

    def fit(self, kind, **options):
        return kind(*self.arguments, checkpoints=len(TIMES), **options).fit(self.train)

    def answer(self, proba):
        return (proba @ self.errors).argmin()

    def cost(self, series, label, t):
        return self.errors[label, self.answer(series[t])] + self.waits[t]

    def stop(self, fires, series):
        return next((t for t in range(LAST) if fires(series, t)), LAST)

    def total(self, fires, rows=slice(None)):
        pairs = zip(self.series[rows], self.labels[rows], strict=True)
        return round(sum(self.cost(x, y, self.stop(fires, x)) for x, y in pairs), 9)

    def assert_decides_as(self, policy, fires):
        new = self.new.at(TIMES).scores.astype(float)
        stops = [self.stop(fires, series) for series in new]
        answers = [self.answer(series[t]) for series, t in zip(new, stops, strict=True)]
        assert len(set(stops)) > 1
        np.testing.assert_array_equal(decide(policy, self.new), (answers, TIMES[stops]))


@pytest.fixture(params=["line", "curve"])
def setting(request):
    if request.param == "line":
        return Setting(3, 0.8)
    return Setting(2, 0.9, np.array([[0, 3], [1, 0]]), jetsc.ExponentialDelay(0.1, 4))


def top_two(proba):
    second, top = sorted(proba)[-2:]
    return top, top - second


def test_calimera_is_backward_kernel_ridge_regression(setting):
    def kernel(a, b):
        a, b = ([*proba, *top_two(proba)] for proba in (a, b))
        return math.exp(-(math.dist(a, b) ** 2) / len(a))

    def expected(series, t):
        return (series[t] @ setting.errors).min() + setting.waits[t]

    def fires(series, t):
        return np.dot(duals[t], [kernel(series[t], x[t]) for x in train]) > 0

    train, duals = setting.series, {}
    ahead = [expected(x, LAST) for x in train]
    for t in reversed(range(LAST)):
        gram = np.array([[kernel(a[t], b[t]) for a in train] for b in train])
        now = np.array([expected(x, t) for x in train])
        duals[t] = np.linalg.solve(gram + np.eye(len(train)), ahead - now)
        ahead = np.where([fires(x, t) for x in train], now, ahead)
    setting.assert_decides_as(setting.fit(CALIMERA), fires)


def test_calimera_loses_nothing_by_its_limit_on_centres(monkeypatch):
    train, new = probabilities(400), probabilities(500, seed=1)
    limited = CALIMERA(0.8, checkpoints=8).fit(train)
    monkeypatch.setattr(calimera, "MAX_CENTRES", 400)
    whole = CALIMERA(0.8, checkpoints=8).fit(train)
    assert np.mean(decide(limited, new)[1] == decide(whole, new)[1]) > 0.995


def economy(setting, rows, bins):
    def confidence(proba):
        return proba[1] if len(proba) == 2 else max(proba)

    def bin_of(series, t):
        return sum(confidence(series[t]) >= edge for edge in edges[t])

    def fires(series, t):
        chances, forecasts = np.eye(bins)[bin_of(series, t)], []
        for later in range(t, LAST + 1):
            forecasts.append(chances @ costs[later])
            chances = chances @ moves[later]
        return forecasts[0] <= min(forecasts) + 1e-12

    train, labels = setting.series[rows], setting.labels[rows]
    ranked = [sorted(confidence(x[t]) for x in train) for t in range(LAST + 1)]
    edges = [[values[g * len(values) // bins] for g in range(1, bins)] for values in ranked]
    costs, moves = np.zeros((LAST + 1, bins)), np.zeros((LAST + 1, bins, bins))
    for t in range(LAST + 1):
        assigned = [bin_of(x, t) for x in train]
        for x, y, g in zip(train, labels, assigned, strict=True):
            costs[t, g] += setting.cost(x, y, t) / assigned.count(g)
            moves[t, g, bin_of(x, min(t + 1, LAST))] += 1 / assigned.count(g)
    return fires


def test_economy_forecasts_by_a_markov_chain_with_validated_bins(setting):
    def validated(bins):
        return sum(
            setting.total(economy(setting, order[train], bins), order[rest])
            for train, rest in rule_folds(order)
        )

    order = subsample(setting.train).groups
    setting.assert_decides_as(setting.fit(Economy, bins=4), economy(setting, order, 4))
    assert setting.fit(Economy).stops.shape[1] == min(range(1, 7), key=validated)


def test_teaser_waits_for_a_run_of_accepted_answers(setting):
    svm = pytest.importorskip("sklearn.svm")

    def features(proba):
        return [*proba, top_two(proba)[1]]

    def master(t):
        pairs = zip(setting.series[:, t], setting.labels, strict=True)
        right = [features(proba) for proba, y in pairs if setting.answer(proba) == y]
        return svm.OneClassSVM(nu=0.05, gamma=1, tol=1e-7).fit(right)

    def with_run(run):
        def fires(series, t):
            return t + 1 >= run and all(
                setting.answer(series[k]) == setting.answer(series[t]) and accepts(series, k)
                for k in range(t + 1 - run, t + 1)
            )

        return fires

    def accepts(series, t):
        distances = np.square(masters[t].support_vectors_ - features(series[t])).sum(axis=1)
        return masters[t].dual_coef_[0] @ np.exp(-distances) >= masters[t].offset_[0] - 2e-5

    masters = [master(t) for t in range(LAST)]
    best = min(map(with_run, range(1, 6)), key=setting.total)
    setting.assert_decides_as(setting.fit(TEASER), best)


def test_the_svms_equal_scikit_learns():
    svm = pytest.importorskip("sklearn.svm")
    rng = np.random.default_rng(0)
    points = rng.dirichlet([0.3] * 5, (4, 200))
    members = np.arange(200) < np.array([200, 57, 1, 0])[:, None]
    centres, weights, offsets = one_class_svms(points, members, 0.05, 3.0)
    kernels = np.exp(-3 * np.square(points[:, :, None] - centres[:, None]).sum(axis=-1))
    found = np.einsum("pnm,pm->pn", kernels, weights) - offsets[:, None]
    for x, rows, scores in zip(points[:3], members, found, strict=False):
        wanted = svm.OneClassSVM(nu=0.05, gamma=3, tol=1e-7).fit(x[rows]).decision_function(x)
        np.testing.assert_allclose(scores, wanted, atol=1e-3)
    assert (found[3] < 0).all()


def test_ecec_takes_the_cheapest_threshold_on_fused_confidence(setting):
    answers = np.array([[setting.answer(proba) for proba in x] for x in setting.series])

    def reliability(t, answer, label):
        same = setting.labels[answers[:, t] == answer]
        return np.mean(same == label) if len(same) else 0

    def confidence(series, t):
        if (key := (series.tobytes(), t)) not in known:
            past = [setting.answer(proba) for proba in series[: t + 1]]
            known[key] = 1 - math.prod(1 - reliability(k, a, past[t]) for k, a in enumerate(past))
        return known[key]

    def above(threshold):
        return lambda series, t: confidence(series, t) >= threshold

    known = {}
    seen = sorted({1, *(confidence(x, t) for x in setting.series for t in range(LAST))})
    thresholds = [0, *np.convolve(seen, [0.5, 0.5], "valid")]
    setting.assert_decides_as(setting.fit(ECEC), min(map(above, thresholds), key=setting.total))


def test_sr_takes_the_cheapest_weights(setting, monkeypatch):
    def line(weights):
        return lambda series, t: weights @ [*top_two(series[t]), TIMES[t] / HORIZON] > 1e-6

    finest = setting.total(line(setting.fit(SR).weights))
    monkeypatch.setattr(sr, "CANDIDATES", sr.CANDIDATES[::13])
    policy = setting.fit(SR)
    least = min(setting.total(line(weights)) for weights in sr.CANDIDATES)
    assert finest <= setting.total(line(policy.weights)) == least
    setting.assert_decides_as(policy, line(policy.weights))


@pytest.mark.parametrize("kind", PUBLISHED)
def test_steps_replays_and_stored_copies_agree_on_series_with_gaps(kind):
    held = ragged(probabilities(90))
    costs = jetsc.rare_class_costs([1, 2, 2], 3)
    policy = fit_policy(kind(0.9, costs, jetsc.ExponentialDelay(0.5, 3), checkpoints=12), held)
    observed = np.random.default_rng(0).random((90, HORIZON)) < 0.6
    stepped = jax.jit(type(policy).over_time)(policy, held.scores, observed)
    assert stepped[1].any()
    np.testing.assert_array_equal(policy.over_time(held.scores, observed), stepped)
    early = policy.over_time(held.scores[:, :15], observed[:, :15])
    np.testing.assert_array_equal(early, np.array(stepped)[..., :15])
    check_storable(policy)
    loaded = rebuild(json.loads(json.dumps(describe(policy), allow_nan=False)))
    np.testing.assert_array_equal(loaded.replay(held), decide(policy, held))
    assert (loaded.rule, loaded.describe()) == (policy.rule, policy.describe())


def test_a_missing_checkpoint_is_made_up_at_the_next_sample_and_only_once():
    policy = SR(0, checkpoints=4).fit(probabilities(20))
    observed = ~np.isin(np.arange(1, HORIZON + 1), [10, 11, *range(20, 30)])
    _, stops = policy.over_time(probabilities(1).scores, observed[None])
    assert (np.flatnonzero(stops) + 1).tolist() == [12, 30]


def test_checkpoints_are_times_that_were_scored():
    held = probabilities(20)
    assert SR(0.5).fit(held).times.tolist() == list(range(2, 41, 2))
    sparse = held.at(np.array([1, 9, 19, 29, 40]))
    assert SR(0.5, checkpoints=4).fit(sparse).times.tolist() == [9, 19, 29, 40]
    assert SR(0.5).fit(sparse).times.tolist() == sparse.times.tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", PUBLISHED)
def test_every_rule_works_with_almost_no_data(kind):
    few = probabilities(7)
    certain = few._replace(scores=np.eye(3)[few.scores.argmax(axis=-1)])
    one_sample = held_out(np.array([1]), few.scores[:, :1], few.codes, np.ones(7, int))
    short, one_group = few._replace(lengths=np.ones(7, int)), few._replace(groups=np.zeros(7, int))
    for held in (*map(few.take, map(slice, (1, 2))), few, certain, one_sample, short, one_group):
        assert 0 < expected_outcome(fit_policy(kind(0.8), held), held).accuracy < 1
    assert (decide(kind(0.1).fit(few.take(slice(0))), few)[1] == HORIZON).all()


@dataclass(frozen=True, eq=False)
class Together(jetsc.Policy):
    """All five policies in one program, which remembers when each first stopped."""

    policies: tuple

    def start(self, classes):
        return [policy.start(classes) for policy in self.policies], np.zeros(len(PUBLISHED), int)

    def step(self, memory, proba, time):
        pairs = zip(self.policies, memory[0], strict=True)
        memories, answers, stops = zip(*(p.step(m, proba, time) for p, m in pairs), strict=True)
        first = jnp.where((memory[1] == 0) & jnp.stack(stops), time, memory[1])
        return (list(memories), first), answers[0], (first > 0).all()


def test_a_checkpoint_rule_passes_the_contract_suite():
    check_rule(TEASER(0.9, delay=jetsc.ExponentialDelay()))


def test_every_rule_exports(fitted, toy, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    clf, held = fitted("rocket"), probabilities(60)
    policies = [kind(0.95).fit(held) for kind in PUBLISHED]
    clf.export(tmp_path / "model.onnx", Together(tuple(policies)))
    session, x = onnxruntime.InferenceSession(tmp_path / "model.onnx"), toy[1].x[:6]
    wanted = np.transpose([clf.decide(x, policy).time for policy in policies])
    for series, times in zip(x, wanted, strict=True):
        state = np.zeros(session.get_inputs()[1].shape)
        for value in series.reshape(-1, 1).astype(float):
            state, time = session.run(["next_state", "time"], {"sample": value, "state": state})
        assert time == times.max()
        # The state holds each policy's first stop, which is 0 if it never stopped.
        windows = np.lib.stride_tricks.sliding_window_view(state, len(PUBLISHED))
        assert (windows == times % HORIZON).all(axis=1).any()
