"""The named axes in public annotations, checked at run time against real calls.

jaxtyping binds each axis name to a size at its first use in a call, and requires every later use to
agree. The ragged toy data has a different size on each axis, so no two can be mistaken.
"""

from dataclasses import fields
from typing import get_type_hints

import numpy as np
import pytest
from beartype import beartype
from beartype.door import die_if_unbearable
from beartype.roar import BeartypeDoorHintViolation
from jaxtyping import Float, Shaped, TypeCheckError, jaxtyped

import jetsc

checked = jaxtyped(typechecker=beartype)


@pytest.fixture
def clf(fitted):
    return fitted("sinn", ragged=True)


@pytest.fixture
def x(ragged_toy):
    return ragged_toy[1].x


def bind_axes(x, clf):
    """Give the axis names their true sizes in the current jaxtyping context.

    A method's `x` is any array-like, so its annotation binds no axis by itself.
    """
    assert isinstance(x, Float[np.ndarray, "cases channels time"])
    assert isinstance(clf.classes, Shaped[np.ndarray, " classes"])


def check_result(function, result, x, clf):
    """Check `result` against the return annotation of `function`."""
    with jaxtyped("context"):
        bind_axes(x, clf)
        die_if_unbearable(result, get_type_hints(function, include_extras=True)["return"])


def check_fields(result, x, clf):
    """Check each field of a named tuple or a dataclass against its annotation."""
    hints = get_type_hints(type(result), include_extras=True)
    with jaxtyped("context"):
        bind_axes(x, clf)
        for name in getattr(result, "_fields", None) or [field.name for field in fields(result)]:
            die_if_unbearable(getattr(result, name), hints[name], exception_prefix=f"{name}: ")


@pytest.mark.parametrize("method", ["prefix_proba", "predict_proba", "predict", "scaled"])
def test_methods_that_return_arrays(method, clf, x):
    function = getattr(jetsc.Classifier, method)
    check_result(function, checked(function)(clf, x), x, clf)


def test_methods_accept_a_list_of_series_of_different_lengths(clf, x):
    series = [x[0], x[1, :, :9].tolist()]
    assert checked(jetsc.Classifier.prefix_proba)(clf, series).shape == (2, 40, 3)


def test_a_classifier_and_its_decisions(clf, x):
    check_fields(clf, x, clf)
    check_fields(checked(jetsc.Classifier.decide)(clf, x), x, clf)


def test_an_evaluation(clf, x, ragged_toy):
    result = checked(jetsc.evaluate)(clf, x, ragged_toy[1].y)
    check_fields(result, x, clf)
    for name in ("confusion", "recall", "full_recall", "class_earliness"):
        check_result(getattr(jetsc.Evaluation, name).fget, getattr(result, name), x, clf)


def test_an_explanation(clf, x):
    check_fields(checked(jetsc.explain)(clf, x[0]), x, clf)


def test_the_updates_of_streams(clf, x):
    streams = checked(jetsc.Classifier.streams)(clf)
    check_fields(streams.push_array(range(len(x)), x[..., 0]), x, clf)
    check_fields(streams[0], x, clf)
    check_result(jetsc.Streams.lengths, streams.lengths(streams), x, clf)


def test_a_wrong_shape_is_caught(clf, x):
    with pytest.raises(TypeCheckError, match="batch"):
        checked(jetsc.Classifier.scaled)(clf, x[0])
    with pytest.raises(BeartypeDoorHintViolation):
        check_result(jetsc.Classifier.prefix_proba, clf.prefix_proba(x).swapaxes(1, 2), x, clf)
    decisions = clf.decide(x)
    with pytest.raises(BeartypeDoorHintViolation, match="dimension cases is 29"):
        check_fields(decisions._replace(time=decisions.time[1:]), x, clf)
