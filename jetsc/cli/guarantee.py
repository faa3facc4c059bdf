"""The `--guarantee` options, which certify a stopping rule on series not used in training.

Certifying is the last step in preparing a saved model, so `certified_model` is here too.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jetsc
from jetsc.cli.inputs import add_file_options, load_model, read_file
from jetsc.cli.monitors import add_budget_options
from jetsc.cli.rules import add_rule_options, chosen_rule, fraction, given_options

if TYPE_CHECKING:
    import numpy as np

    from jetsc.classifier import Classifier
    from jetsc.series.arrays import Dataset
    from jetsc.stopping import Rule


class Certification(NamedTuple):
    """A `Guarantee` or `Alarm` rule, and the `fresh` series on which to certify it."""

    rule: "Rule"
    fresh: "Dataset"

    def certified(self, clf: "Classifier") -> "Classifier":
        """Return the classifier with the certified rule."""
        fresh = self.fresh
        assert fresh.y is not None
        return clf.with_rule(clf.certify(self.rule, fresh.x, fresh.y, groups=fresh.groups))

    def check_against(self, training: "Dataset") -> None:
        """Fail before training if the fresh series share any series or group with `training`."""
        from jetsc.series import fingerprints as prints
        from jetsc.series.arrays import as_batch

        trained_on = as_batch(training.x)
        fresh = as_batch(self.fresh.x, trained_on.shape[1])
        prints.check_unseen(fresh, prints.fingerprints(trained_on))
        prints.check_new_groups(self.fresh.groups, prints.name_fingerprints(training.groups))


def add_guarantee_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "stopping with a guarantee",
        "These calibrate a classifier's stopping rule on separate series, so that a bound on its "
        "errors holds with high probability.",
    ).add_argument
    add(
        "--guarantee",
        type=Path,
        metavar="FILE",
        help="labelled series that were not used in training, on which to certify --gap, or the "
        "--false-alarms of --alarm",
    )
    add(
        "--gap",
        type=fraction,
        metavar="FRACTION",
        help="the largest fraction of series that may get a wrong early answer where the whole "
        "series gives the right one, such as 0.02 or 2%% (default: 0.05)",
    )
    add(
        "--per-class",
        action="store_true",
        default=None,
        help="make --gap hold within each class, and not only overall",
    )
    add(
        "--delta",
        type=fraction,
        metavar="P",
        help="the probability with which the guarantee may fail (default: 0.1)",
    )


def chosen_certification(
    args: argparse.Namespace,
    classes: "np.ndarray",
    channel_names: tuple[str, ...] | None,
    reading: dict[str, Any] | None,
) -> Certification | None:
    """Return what the options ask to certify, or None.

    The file is read for a model with these `classes`, `channel_names` and `reading` options.
    """
    from jetsc.series.labels import label_codes

    settings = given_options(args, "gap", "per_class", "delta")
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
    return Certification(rule, fresh)


def add_model_options(parser: argparse.ArgumentParser, ends: bool = False) -> None:
    """Add every option that `certified_model` and `read_for` use, and `--ends` if `ends`."""
    add_rule_options(parser)
    add_guarantee_options(parser)
    add_budget_options(parser, ends)
    add_file_options(parser)


def certified_model(args: argparse.Namespace) -> Any:
    """Load the model with `load_model`, and certify its rule if `--guarantee` is given."""
    clf = load_model(args)
    certification = chosen_certification(args, clf.classes, clf.channel_names, clf.reading)
    return clf if certification is None else certification.certified(clf)


def _check_enough(alarm: "jetsc.Alarm", fresh: "Dataset", others: "np.ndarray") -> None:
    """Fail if the series of other classes (the mask `others`) are too few to certify an alarm."""
    from jetsc.stopping.bounds import groups_needed

    count = others.sum() if fresh.groups is None else len(set(fresh.groups[others]))
    if count < (needed := groups_needed(alarm.false_alarms, alarm.delta)):
        raise ValueError(
            f"certifying {alarm.false_alarms:g} false alarms needs at least {needed} "
            f"{'series' if fresh.groups is None else 'groups'} with other labels, and --guarantee "
            f"has {count}: give more, or raise --false-alarms"
        )
