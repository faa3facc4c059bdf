"""Error costs and delays of any shape, in rules and in measures."""

import json

import numpy as np
import pytest
from simulated_scores import decide, probabilities

import jetsc
from jetsc import CostRule, ExponentialDelay, MinCost
from jetsc.settings import check_storable, describe, rebuild

TRAIN, NEW = probabilities(140, rate=0.15), probabilities(2000, seed=1, rate=0.15)
RARE = jetsc.rare_class_costs([0.5, 0.1, 0.4])


def cost_of(rule, cost_rule):
    answers, times = decide(rule.fit(TRAIN), NEW)
    return cost_rule.cost(NEW.codes, answers, times / NEW.lengths)


def test_each_form_of_cost_is_its_formula():
    truth, answers, seen = (
        np.array([1, 1, 0, 2]),
        np.array([0, 1, 1, 2]),
        np.array([0.1, 0.5, 0.75, 1]),
    )
    growth = np.exp(seen * np.log(100)).mean()
    wanted = {
        CostRule(0.8): 0.8 * 0.5 + 0.2 * seen.mean(),
        CostRule(0.8, RARE): 0.8 * 101 / 4 + 0.2 * seen.mean(),
        CostRule(0.8, RARE, ExponentialDelay()): 0.8 * 101 / 4 + 0.2 * growth,
        CostRule(0.8, delay=[1, 1, 5]): 0.8 * 0.5 + 0.2 * (1 + 1 + 3 + 5) / 4,
        CostRule(costs=RARE, delay=3): 101 / 4 + 3 * seen.mean(),
        CostRule(costs=RARE, delay=ExponentialDelay(2, 200)): 101 / 4 + 2 * growth,
    }
    for rule, cost in wanted.items():
        assert rule.cost(truth, answers, seen) == pytest.approx(cost), rule
        check_storable(rule)
        assert rebuild(json.loads(json.dumps(describe(rule)))) == rule


def test_an_evaluation_gives_any_cost_of_any_rule(fitted, toy):
    setting = 0.9, RARE, ExponentialDelay()
    result = jetsc.evaluate(fitted("rocket"), toy[1].x, toy[1].y, MinCost(*setting))
    assert result.cost(*setting) == result.rule_cost
    assert result.cost(0.8, delay=[0, 1]) == pytest.approx(result.cost(0.8))
    with pytest.raises(ValueError, match="3 classes"):
        result.cost(0.8, 1 - np.eye(2))


@pytest.mark.parametrize("kind", [MinCost, jetsc.CALIMERA, jetsc.Economy, jetsc.ECEC, jetsc.SR])
def test_a_rule_follows_the_shape_of_its_delay(kind):
    deadline = kind(0.5, delay=[0, 0, 0, 0.5, 1])
    assert cost_of(deadline, deadline) < 0.9 * cost_of(kind(0.5), deadline)
    for line in (kind(0.5, delay=[3, 3.5, 4]), kind(costs=4 - 4 * np.eye(3), delay=4)):
        assert cost_of(line, deadline) == pytest.approx(cost_of(kind(0.5), deadline))
    assert cost_of(kind(0.5, delay=[2, 2]), deadline) == cost_of(kind(1), deadline)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jetsc.SR(), "SR takes either alpha"),
        (lambda: MinCost(delay=ExponentialDelay()), "either alpha"),
        (lambda: MinCost(0.5, delay=[1]), "two or more"),
        (lambda: MinCost(0.5, delay=[0, 2, 1]), "never fall"),
        (lambda: MinCost(0.5, delay=[0, np.inf]), "finite"),
        (lambda: MinCost(0.5, delay=np.exp), "or a list"),
        (lambda: ExponentialDelay(0), "above 0"),
        (lambda: ExponentialDelay(5, 2), "end must"),
        (lambda: jetsc.ECEC(0.5, checkpoints=0), "from 1"),
        (lambda: jetsc.Economy(0.5, bins=1.5), "whole number"),
        (lambda: jetsc.TEASER(0.5, gamma=-1), "gamma"),
        (lambda: jetsc.SR(0.5).fit(TRAIN).fit(probabilities(9, 4)), "4 classes"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
