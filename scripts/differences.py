"""The effect of each difference between the default EA-ConvNet and the paper's recipe.

Each model is the default with one group of settings taken from the recipe. It trains on two
thirds of each class of the training file and is scored on the rest; the seeds share that split.
Test series are never scored, so the table may guide a choice of defaults.
"""

from dataclasses import dataclass, replace

import jetsc
from scripts.common.command import main, options
from scripts.common.experiment import Experiment, Variant
from scripts.common.tables import save_table
from scripts.common.validation import against_default

CHANGES = {
    "drawn-truncation": ["truncation", "rho"],
    "no-augmentation": ["augment"],
    "rmsprop": ["optimiser", "learning_rate", "weight_decay", "batch"],
    "uniform-weights": ["initialisation"],
    "no-differences": ["differences"],
    "no-channel-norm": ["channel_norm"],
    "long-deep-kernels": ["short_deep_kernels"],
    "maxima-only": ["rich_features"],
    "fixed-head": ["knots"],
    "paper-pooling": ["pool"],
    "exact-length": ["round_length"],
    "paper-dropout": ["dropout"],
    "no-label-smoothing": ["label_smoothing"],
    "no-refit": ["refit"],
    "paper-steps": ["steps"],
}

parser = options(__doc__, "Adiac,CricketX,SyntheticControl")


@dataclass(frozen=True, kw_only=True)
class FewSteps(jetsc.EAConvNet):
    """With Muon's number of steps, whatever the optimiser."""

    def default_steps(self, cases: int) -> int:
        return jetsc.EAConvNet().default_steps(cases)


def variants() -> dict[str, Variant]:
    default, paper = jetsc.EAConvNet(), jetsc.EAConvNet.paper()
    changed = {
        label: replace(default, **{name: getattr(paper, name) for name in settings})
        for label, settings in CHANGES.items()
    }
    adam = replace(default, optimiser="adam")  # Not the paper's, but Muon's closest competitor.
    with_adam = {"adam": adam, "adam-same-steps": FewSteps(optimiser="adam")}
    models = {"default": default, **with_adam, **changed, "whole-recipe": paper}
    return {label: Variant(model) for label, model in models.items()}


def run(experiment: Experiment) -> None:
    save_table(experiment, "differences", against_default(experiment, variants()))


if __name__ == "__main__":
    main(parser, run)
