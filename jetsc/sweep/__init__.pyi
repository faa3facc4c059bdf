from .comparison import Comparison as Comparison
from .comparison import compare as compare
from .results import Problem as Problem
from .results import Result as Result
from .results import Sweep as Sweep
from .runner import merge_sweeps as merge_sweeps
from .runner import run_sweep as run_sweep
