"""The built-in stopping rules, one in each file, and their names on the command line."""

from jetsc.stopping.costs import CostRule
from jetsc.stopping.policy import Rule
from jetsc.stopping.rules.alarm import Alarm
from jetsc.stopping.rules.balanced import Balanced
from jetsc.stopping.rules.best_harmonic_mean import BestHarmonicMean
from jetsc.stopping.rules.calimera import CALIMERA
from jetsc.stopping.rules.ecdire import ECDIRE
from jetsc.stopping.rules.ecec import ECEC
from jetsc.stopping.rules.economy import Economy
from jetsc.stopping.rules.fixed_time import FixedTime
from jetsc.stopping.rules.guarantee import Guarantee
from jetsc.stopping.rules.margin_time import MarginTime
from jetsc.stopping.rules.min_cost import MinCost
from jetsc.stopping.rules.sr import SR
from jetsc.stopping.rules.teaser import TEASER
from jetsc.stopping.rules.threshold import Threshold

RULES: dict[str, type[Rule]] = {
    "balanced": Balanced,
    "best-hm": BestHarmonicMean,
    "threshold": Threshold,
    "fixed-time": FixedTime,
    "ecdire": ECDIRE,
    "margin-time": MarginTime,
    "min-cost": MinCost,
    "calimera": CALIMERA,
    "economy": Economy,
    "teaser": TEASER,
    "ecec": ECEC,
    "sr": SR,
    "alarm": Alarm,
    "guarantee": Guarantee,
}
"""The class of each built-in rule, by the name that the command line and the sweep use."""

COST_RULES = tuple(name for name, kind in RULES.items() if issubclass(kind, CostRule))

DEFAULT_RULE = Balanced()
"""The rule that `jetsc.fit` uses unless it is given another."""
