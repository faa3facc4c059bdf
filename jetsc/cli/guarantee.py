"""`--guarantee FILE`: a rule that is certified on fresh series."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jetsc
from jetsc.cli.inputs import add_file_options, load_model, read_file
from jetsc.cli.monitors import add_budget_options
from jetsc.cli.rules import add_rule_options, chosen_rule, given, share

if TYPE_CHECKING:
    import numpy as np

    from jetsc.classifier import Classifier
    from jetsc.series.arrays import Dataset
    from jetsc.stopping import Rule


class Promise(NamedTuple):
    """A Guarantee or an Alarm, and the series to certify it on."""

    rule: "Rule"
    fresh: "Dataset"

    def certified(self, clf: "Classifier") -> "Classifier":
        fresh = self.fresh
        return clf.with_rule(clf.certify(self.rule, fresh.x, fresh.y, groups=fresh.groups))

    def check_against(self, training: "Dataset") -> None:
        """Refuse now what `certify` would refuse once a model is fitted to `training`."""
        from jetsc.series import fingerprints as prints
        from jetsc.series.arrays import as_batch

        trained_on = as_batch(training.x)
        fresh = as_batch(self.fresh.x, trained_on.shape[1])
        prints.check_unseen(fresh, prints.fingerprints(trained_on))
        prints.check_new_groups(self.fresh.groups, prints.name_fingerprints(training.groups))


def add_guarantee_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("or stop with a guarantee").add_argument
    add(
        "--guarantee",
        type=Path,
        metavar="FILE",
        help="labelled series, none of them trained on, to certify --gap or --alarm on",
    )
    add("--gap", type=share, help="the share of series that stopping early may spoil (0.05)")
    add("--per-class", action="store_true", default=None, help="keep --gap within each class")
    add("--delta", type=share, help="the chance that the guarantee fails (0.1)")


def chosen_promise(
    args: argparse.Namespace,
    classes: "np.ndarray",
    channel_names: tuple[str, ...] | None,
    reading: dict[str, Any] | None,
) -> Promise | None:
    """What the options ask to certify, if anything, for a model of these classes and channels."""
    from jetsc.series.labels import label_codes

    settings = given(args, "gap", "per_class", "delta")
    if args.guarantee is None:
        if settings:
            raise ValueError(
                "--gap, --per-class and --delta need --guarantee FILE, of series not trained on"
            )
        return None
    rule: Any = chosen_rule(args, classes)
    if rule is not None and args.alarm is None:
        raise ValueError("--guarantee is a stopping rule itself: leave out the other")
    if rule is not None and settings.keys() - {"delta"}:
        raise ValueError("--gap and --per-class do not go with --alarm: give --false-alarms")
    rule = jetsc.Guarantee(**settings) if rule is None else replace(rule, **settings)
    fresh = read_file(args.guarantee, args, channel_names, labelled=True, reading=reading)
    codes = label_codes(classes, fresh.y, len(fresh.x))
    if args.alarm is not None:
        _check_enough(rule, fresh, codes != rule.watched_class(classes))
    return Promise(rule, fresh)


def add_model_options(parser: argparse.ArgumentParser, ends: bool = False) -> None:
    """All that `certified_model` and `read_for` take. `ends` is for commands that write alarms."""
    add_rule_options(parser)
    add_guarantee_options(parser)
    add_budget_options(parser, ends)
    add_file_options(parser)


def certified_model(args: argparse.Namespace) -> Any:
    """`load_model`, with a classifier's rule certified if the options ask that."""
    clf = load_model(args)
    promise = chosen_promise(args, clf.classes, clf.channel_names, clf.reading)
    return clf if promise is None else promise.certified(clf)


def _check_enough(alarm: "jetsc.Alarm", fresh: "Dataset", others: "np.ndarray") -> None:
    from jetsc.stopping.bounds import groups_needed

    count = others.sum() if fresh.groups is None else len(set(fresh.groups[others]))
    if count < (needed := groups_needed(alarm.false_alarms, alarm.delta)):
        raise ValueError(
            f"certifying {alarm.false_alarms:g} false alarms needs at least {needed} "
            f"{'series' if fresh.groups is None else 'groups'} with other labels, and --guarantee "
            f"has {count}: give more, or raise --false-alarms"
        )
