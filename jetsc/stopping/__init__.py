"""When to stop: calibration over time, stopping rules, and the policies fitted from them.

A *rule* is what the user asks for. `fit_policy` turns it into a *policy*, a table of thresholds,
using only the held-out probabilities that a classifier keeps. NumPy and SciPy only.
"""

from jetsc.series.scores import HeldOut, Scored, period
from jetsc.stopping.calibration import Calibration, fit_calibration
from jetsc.stopping.fitting import Expectation, expected_outcome, fit_policy
from jetsc.stopping.guarantee import certify, series_needed
from jetsc.stopping.policy import (
    Policy,
    first_stop,
    policy_from_tree,
    policy_to_tree,
    threshold_stops,
)
from jetsc.stopping.rules import (
    ECDIRE,
    RULES,
    BestHarmonicMean,
    FixedTime,
    Guarantee,
    MarginTime,
    MinCost,
    Rule,
    Threshold,
)

__all__ = [
    "ECDIRE",
    "RULES",
    "BestHarmonicMean",
    "Calibration",
    "Expectation",
    "FixedTime",
    "Guarantee",
    "HeldOut",
    "MarginTime",
    "MinCost",
    "Policy",
    "Rule",
    "Scored",
    "Threshold",
    "certify",
    "expected_outcome",
    "first_stop",
    "fit_calibration",
    "fit_policy",
    "period",
    "policy_from_tree",
    "policy_to_tree",
    "series_needed",
    "threshold_stops",
]
