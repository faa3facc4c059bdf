"""Stopping rules as an axis of the sweep: each is fitted and scored on a result's stored scores."""

import inspect
import itertools
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from joblib import cpu_count

from jetsc.metrics import prefix_times, share_seen
from jetsc.series.scores import HeldOut
from jetsc.stopping.costs import CostRule, ExponentialDelay, rare_class_costs
from jetsc.stopping.policy import Rule, check_rule_kind, fit_policy
from jetsc.stopping.rules import RULES
from jetsc.sweep.cores import SpareCores
from jetsc.sweep.jobs import EXTRA_RULES
from jetsc.sweep.results import COST_ALPHAS, Problem, RuleRun, RuleScore
from jetsc.sweep.scheduler import progress_bar
from jetsc.sweep.sources import identify
from jetsc.sweep.store import Entry, Store, short_digest

TRIGGERS = ("min-cost", "calimera", "economy", "teaser", "ecec", "sr")
RENAULT_ALPHAS = tuple(tenths / 10 for tenths in range(11))
MAX_ALPHAS = 1001
_FEWEST_FOR_PROCESSES = 200  # Fits, which then take longer than starting the processes.

# A rule as it stands, or a class of rules that is made anew for each alpha.
Family = Rule | type[Rule]

NAMED_RULES: dict[str, Family] = {name: RULES[name] for name in (*TRIGGERS, "balanced")} | {
    name: RULES[name]() for name in ("best-hm", "threshold", "fixed-time", "margin-time", "ecdire")
}


@dataclass(frozen=True)
class RuleGrid:
    """Rules by name, and the costs at which to compare them."""

    rules: Mapping[str, Family]
    alphas: tuple[float, ...]
    renault: bool  # Whether to use Renault et al.'s checkpoints, and their second cost setting.

    @classmethod
    def checked(
        cls, rules: Mapping[str, Family] | None, alphas: Iterable[float] | None, renault: bool
    ) -> "RuleGrid":
        """With the defaults of `run_sweep` for whatever is None."""
        if rules is None:
            rules = {name: RULES[name] for name in TRIGGERS if renault or alphas is not None}
        if alphas is None:
            alphas = RENAULT_ALPHAS if renault else COST_ALPHAS
        costs = [CostRule(alpha) for alpha in itertools.islice(alphas, MAX_ALPHAS + 1)]
        if not 0 < len(costs) <= MAX_ALPHAS:
            raise ValueError(f"a sweep takes from 1 to {MAX_ALPHAS} alphas")
        for name, family in rules.items():
            if name in ("expected", *EXTRA_RULES) and family != EXTRA_RULES.get(name):
                raise ValueError(f"every result has {name}_accuracy; give that rule another name")
            check_rule_kind(_rule_for(family, costs[0]))
        distinct = {float(cost.alpha or 0) for cost in costs}
        return cls(dict(rules), tuple(sorted(distinct)), renault)

    @property
    def costs(self) -> list[tuple[str, float]]:
        """Each cost setting with each alpha."""
        return list(itertools.product(("standard", "anomaly")[: 1 + self.renault], self.alphas))

    @cached_property
    def keys(self) -> dict[str, str]:
        """For each rule, a digest of what decides its figures; empty if its code is unknown."""
        example = CostRule(0.5)
        sources = {name: identify(_rule_for(own, example), own) for name, own in self.rules.items()}
        return {
            name: source.digest and short_digest([source.digest, self.renault])
            for name, source in sources.items()
        }


def score_rules(
    grid: RuleGrid, store: Store, entries: Sequence[Entry], progress: bool
) -> list[Problem]:
    """Store every rule's figures on these results. A rule that fails on one harms no other."""
    if not grid.rules:
        return []
    is_large = len(entries) * len(grid.keys) * len(grid.costs) >= _FEWEST_FOR_PROCESSES
    cores, threads = SpareCores(cpu_count() * is_large), ThreadPoolExecutor(cpu_count())
    try:
        failures = threads.map(partial(_score_entry, grid, store, cores), entries)
        bar = progress_bar(progress, iterable=failures, total=len(entries), desc="Scoring rules")
        return list(dict.fromkeys(problem for own in bar for problem in own))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        cores.close()


def _score_entry(grid: RuleGrid, store: Store, cores: SpareCores, entry: Entry) -> list[Problem]:
    earlier, runs, problems = store.rule_runs(entry), {}, []
    for name, family in grid.rules.items():
        key, run = grid.keys[name], earlier.get(name)
        reused = run.scores if run and key and run.key == key else []
        known = {(score.setting, score.alpha): score for score in reused}
        try:
            if missing := [cost for cost in grid.costs if cost not in known]:
                # Another process would import a user's rule afresh, which may differ from this one.
                where = cores if family.__module__.startswith("jetsc.") else SpareCores()
                new = where.call(_score_stored, store, entry, family, missing, grid.renault)
                known |= zip(missing, new, strict=True)
        except Exception as error:
            problem = Problem.failure(error, *entry.cell)
            problems.append(problem._replace(reason=f"rule {name}: {problem.reason}"))
        else:
            has_columns = isinstance(family, Rule) and name not in EXTRA_RULES
            runs[name] = RuleRun(key, has_columns, [known[cost] for cost in grid.costs])
    if runs != earlier:
        store.save_rule_runs(entry, runs)
    return problems


def _score_stored(
    store: Store,
    entry: Entry,
    family: Family,
    costs: Sequence[tuple[str, float]],
    renault: bool,
) -> list[RuleScore]:
    held, test = store.scores(entry)
    if renault:
        held, test = (own.at(np.unique(prefix_times(held.horizon))) for own in (held, test))
    scores, previous = [], None
    for setting, alpha in costs:
        cost = _cost(setting, alpha, held)
        rule = _rule_for(family, cost)
        if rule is not previous:
            answers, times = fit_policy(rule, held).replay(test)
        earliness, previous = share_seen(times, test.lengths), rule
        means = np.mean(answers == test.codes), earliness.mean()
        figures = *means, cost.cost(test.codes, answers, earliness)
        scores.append(RuleScore(setting, alpha, *map(float, figures)))
    return scores


def _cost(setting: str, alpha: float, held: HeldOut) -> CostRule:
    if setting == "standard":
        return CostRule(alpha)
    return CostRule(alpha, rare_class_costs(held.priors), ExponentialDelay())


def _rule_for(family: Any, cost: CostRule) -> Rule:
    """A subclass of `CostRule` is told the whole cost, and any other class its alpha."""
    if not inspect.isclass(family):
        return family
    terms = {"costs": cost.costs, "delay": cost.delay} if issubclass(family, CostRule) else {}
    try:
        return family(alpha=cost.alpha, **terms)
    except TypeError:
        name = family.__name__
        raise ValueError(f"{name} takes no alpha, so give one such rule, as in {name}()") from None
