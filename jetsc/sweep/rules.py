"""Compare stopping rules by fitting and scoring each on the probabilities stored with a result."""

import itertools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import jax
import numpy as np
from joblib import cpu_count

from jetsc.metrics import fraction_seen, prefix_times
from jetsc.ops.blocks import join
from jetsc.series.scores import HeldOut
from jetsc.stopping.costs import CostRule, ExponentialDelay, rare_class_costs
from jetsc.stopping.policy import Policy, Rule, check_rule_kind, decide_chunk, fit_policy
from jetsc.stopping.rules import COST_RULES, RULES
from jetsc.sweep.cores import SpareCores
from jetsc.sweep.jobs import EXTRA_RULES
from jetsc.sweep.results import COST_ALPHAS, Problem, RuleRun, RuleScore
from jetsc.sweep.scheduler import progress_bar
from jetsc.sweep.scores import Scores
from jetsc.sweep.sources import identify
from jetsc.sweep.store import Entry, Store, short_digest

RENAULT_ALPHAS = tuple(tenths / 10 for tenths in range(11))
_MIN_FITS_FOR_POOL = 200  # Fewer fits take less time than starting the processes would.

# Either one rule, used at every cost, or a class that is instantiated for each cost.
RuleSpec = Rule | type[Rule]

# The names that the command's --rules accepts.
NAMED_RULES: dict[str, RuleSpec] = {name: RULES[name] for name in (*COST_RULES, "balanced")} | {
    name: RULES[name]() for name in ("best-hm", "threshold", "fixed-time", "margin-time", "ecdire")
}


@dataclass(frozen=True)
class RuleGrid:
    """The stopping rules to compare, and the costs at which to compare them.

    Attributes:
        rules: The rules, by name.
        alphas: The weights of the misclassification cost against the delay cost.
        renault: Whether to use the 20 checkpoints and both cost settings of Renault et al. (2024).
    """

    rules: Mapping[str, RuleSpec]
    alphas: tuple[float, ...]
    renault: bool

    @classmethod
    def checked(
        cls, rules: Mapping[str, RuleSpec] | None, alphas: Sequence[float] | None, renault: bool
    ) -> "RuleGrid":
        """Validate `run_sweep`'s arguments, and fill in the defaults for those that are None."""
        if rules is None:
            rules = {name: RULES[name] for name in COST_RULES if renault or alphas is not None}
        if not isinstance(rules, Mapping):
            raise ValueError("rules maps names to rules, such as {'sr': jetsc.SR}")
        if alphas is None:
            alphas = RENAULT_ALPHAS if renault else COST_ALPHAS
        distinct = np.unique(np.asarray(alphas, float)).tolist()
        if not (distinct and all(0 <= alpha <= 1 for alpha in distinct)):
            raise ValueError(f"alphas are one or more numbers from 0 to 1, not {alphas!s:.60}")
        for name, spec in rules.items():
            if name in ("expected", *EXTRA_RULES) and spec != EXTRA_RULES.get(name):
                raise ValueError(f"every result has {name}_accuracy; give that rule another name")
            check_rule_kind(_rule_for(spec, CostRule(distinct[0])))
        return cls(dict(rules), tuple(distinct), renault)

    @property
    def costs(self) -> list[tuple[str, float]]:
        """Every pair of a cost setting and an alpha."""
        return list(itertools.product(("standard", "anomaly")[: 1 + self.renault], self.alphas))

    @cached_property
    def keys(self) -> dict[str, str]:
        """For each rule, a digest of its code, settings and checkpoints; empty if unidentified."""
        example = CostRule(0.5)
        sources = {
            name: identify(_rule_for(spec, example), spec) for name, spec in self.rules.items()
        }
        return {
            name: source.digest and short_digest([source.digest, self.renault])
            for name, source in sources.items()
        }


def score_rules(grid: RuleGrid, store: Store, entries: Sequence[Entry], progress: bool) -> None:
    """Score the grid's rules on each stored result, and save that beside earlier rules' scores."""
    if not grid.rules:
        return
    is_large = len(entries) * len(grid.keys) * len(grid.costs) >= _MIN_FITS_FOR_POOL
    cores, threads = SpareCores(cpu_count() * is_large), ThreadPoolExecutor(cpu_count())
    try:
        done = threads.map(partial(_score_entry, grid, store, cores), entries)
        list(progress_bar(progress, iterable=done, total=len(entries), desc="Scoring rules"))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        cores.close()


def _score_entry(grid: RuleGrid, store: Store, cores: SpareCores, entry: Entry) -> None:
    """Score every rule on one result, at only those costs that have no reusable stored score."""
    runs = store.rule_runs(entry)
    for name, spec in grid.rules.items():
        key, run, error = grid.keys[name], runs.pop(name, None), ""
        is_reusable = run and key and run.key == key and not run.error
        known = dict(zip(run.costs, run.scores, strict=True)) if run and is_reusable else {}
        if missing := [cost for cost in grid.costs if cost not in known]:
            # A user's rule runs in this process, since another might import different code for it.
            pool = cores if spec.__module__.startswith("jetsc.") else SpareCores()
            new, error = pool.call(_score_stored, store, entry, spec, missing, grid.renault)
            known |= zip(missing, new, strict=True)
        has_columns = isinstance(spec, Rule) and name not in EXTRA_RULES
        runs[name] = RuleRun(key, has_columns, [known[cost] for cost in grid.costs], error)
    store.save_rule_runs(entry, runs)


def _score_stored(
    store: Store, entry: Entry, spec: RuleSpec, costs: Sequence[tuple[str, float]], renault: bool
) -> tuple[list[RuleScore], str]:
    """A rule's scores at each of `costs`, and the reason for its first failure, if any."""
    stored, scores, errors, previous = store.scores(entry), [], [], None
    if renault:
        times = np.unique(prefix_times(stored.held.horizon))
        stored = Scores(stored.held.at(times), stored.test.at(times), is_thinned=False)
    test = stored.test
    for setting, alpha in costs:
        cost = _cost(setting, alpha, stored.held)
        try:
            # A rule that is the same at every cost is fitted only once.
            if (rule := _rule_for(spec, cost)) is not previous:
                answers, times = _decide(fit_policy(rule, stored.held), stored, renault)
            earliness, previous = fraction_seen(times, test.lengths), rule
            accuracy = np.mean(answers == test.codes)
            measures = accuracy, earliness.mean(), cost.cost(test.codes, answers, earliness)
        except Exception as error:
            prefix = "" if isinstance(spec, Rule) else f"at alpha {alpha:g}: "
            errors.append(prefix + Problem.failure(error, entry.dataset).reason)
            measures = np.nan, np.nan, np.nan
        scores.append(RuleScore(setting, alpha, *map(float, measures)))
    return scores, errors[0] if errors else ""


def _decide(policy: Policy, stored: Scores, only_checkpoints: bool) -> tuple[np.ndarray, ...]:
    """The predicted class codes and the stopping times, each (cases,), on the test series."""
    test = stored.test
    # A policy that overrides `replay` works from the stored times. Others step through each sample.
    if type(policy).replay is not Policy.replay:
        return policy.replay(test)
    if stored.is_thinned and jax.tree.leaves(policy.start(test.scores.shape[2])):
        raise ValueError(
            f"a rule with memory must see every sample, but this large result keeps only "
            f"{len(test.times)} times: compare at checkpoints with renault=True, or use evaluate"
        )
    decisions = []
    for chunk in test.chunks():
        if only_checkpoints:
            samples = np.arange(1, test.horizon + 1)
            is_checkpoint = np.isin(samples, test.times) | (samples == chunk.lengths[:, None])
            chunk = chunk._replace(observed=chunk.observed & is_checkpoint)
        decisions.append(decide_chunk(policy, chunk, test.horizon)[:2])
    return join(decisions)


def _cost(setting: str, alpha: float, held: HeldOut) -> CostRule:
    if setting == "standard":
        return CostRule(alpha)
    return CostRule(alpha, rare_class_costs(held.priors), ExponentialDelay())


def _rule_for(spec: Any, cost: CostRule) -> Rule:
    """The rule at one cost. A `CostRule` subclass gets the whole cost; other classes get alpha."""
    if not isinstance(spec, type):
        return spec
    terms = ("alpha", "costs", "delay") if issubclass(spec, CostRule) else ("alpha",)
    try:
        return cast(Rule, spec(**{term: getattr(cost, term) for term in terms}))
    except TypeError as error:
        raise ValueError(
            f"{spec.__name__} cannot be made from an alpha alone ({error}): give its other "
            "fields defaults, or give one rule in place of the class"
        ) from None
