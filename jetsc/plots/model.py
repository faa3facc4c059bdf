"""`plot_model`, which chooses the figure that suits a classifier's type of model."""

import functools

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jetsc.classifier import Classifier
from jetsc.models import SINN, CausalRocket, EAConvNet, Ensemble
from jetsc.plots.behaviour import plot_ensemble, plot_recall, plot_rocket
from jetsc.plots.convnet import plot_convnet
from jetsc.plots.sample import Sample, select_sample
from jetsc.plots.sinn import plot_sinn
from jetsc.series.labels import label_codes
from jetsc.training.model import Model


def plot_model(
    clf: Classifier, x: ArrayLike, y: ArrayLike | None = None, *, classes: ArrayLike | None = None
) -> Figure:
    """Draw what a fitted model has learned.

    - An `EAConvNet` shows its filters, its feature maps, and its features by class.
    - A `SINN` shows its prototypes and their weights over time.
    - A `CausalRocket` shows the influence of each kernel span, and each class's recall, over time.
    - An `Ensemble` shows each member's accuracy, and each class's recall, over time.
    - Any other model shows each class's recall over time.

    Args:
        clf: The fitted classifier.
        x: The series to run it on: (cases, time), (cases, channels, time), or a list of series. A
            large set is thinned to about 128.
        y: (cases,) labels. Without them, the series are grouped by their predicted class.
        classes: The labels that get a panel each, for an `EAConvNet` or a `SINN`. None shows as
            many as fit.
    """
    chosen = np.arange(len(clf.classes))
    if classes is not None:
        labels = np.atleast_1d(classes)
        chosen = label_codes(clf.classes, labels, len(labels))
        if (chosen < 0).any():
            raise ValueError(f"the model has no class {labels.tolist()[chosen.argmin()]!r}")
    sample = select_sample(clf, x, y)
    return draw_model(clf.model, clf, sample, chosen)


@functools.singledispatch
def draw_model(model: Model, clf: Classifier, sample: Sample, classes: np.ndarray) -> Figure:
    """Draw the figure for one type of model. Add a type with `draw_model.register(Type, function)`.

    Args:
        model: The classifier's model, whose type selects the function.
        clf: The fitted classifier.
        sample: A few series of each class. It has `raw` and `scaled` values, each (cases, channels,
            horizon), and `lengths` and class `codes`, each (cases,).
        classes: The indices in `clf.classes` of the classes to show.
    """
    return plot_recall(clf)


draw_model.register(EAConvNet, lambda _, *shown: plot_convnet(*shown))
draw_model.register(SINN, lambda _, *shown: plot_sinn(*shown))
draw_model.register(CausalRocket, lambda _, clf, sample, __: plot_rocket(clf, sample))
draw_model.register(Ensemble, lambda _, clf, sample, __: plot_ensemble(clf, sample))
