"""How long jobs will take: for starting the longest first, and for showing the time left."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from jetsc.models.base import GradientModel, Model
from jetsc.sweep.jobs import DataSummary, Job

# Rough seconds on two CPU cores. Only their proportions matter once a job has finished.
_COMPILING = 5.0
_PER_STEP_AND_SAMPLE = 1e-4  # of gradient training: one step, for each sample of a series' length
_PER_SAMPLE = 2e-5  # of the data set, training and test


def guess_seconds(model: Model, data: DataSummary, fits: int = 1) -> float:
    """A first guess, from sizes alone."""
    if members := getattr(model, "members", None):
        return sum(guess_seconds(member, data, fits) for member in members)
    steps = (
        model.steps or model.default_steps(data.train) if isinstance(model, GradientModel) else 0
    )
    training = _PER_STEP_AND_SAMPLE * steps
    passes = _PER_SAMPLE * (data.train + data.test) * data.channels
    return _COMPILING + fits * data.length * (training + passes)


class Forecast:
    """First guesses, corrected for each model by the time that its finished jobs took."""

    def __init__(self) -> None:
        self._guessed: defaultdict[str, float] = defaultdict(float)
        self._taken: defaultdict[str, float] = defaultdict(float)

    def learn(self, job: Job, seconds: float) -> None:
        self._guessed[job.cell.model] += _guess(job)
        self._taken[job.cell.model] += seconds

    def seconds(self, job: Job) -> float:
        model = job.cell.model
        if model in self._taken:
            return _guess(job) * self._taken[model] / self._guessed[model]
        if self._taken:
            return _guess(job) * sum(self._taken.values()) / sum(self._guessed.values())
        return _guess(job)

    def time_left(self, waiting: Iterable[Job], running: Mapping[Job, float], lanes: int) -> float:
        """Seconds to the end, given how long each running job has run and how many run at once."""
        left = [self.seconds(job) for job in waiting]
        # A job that is overdue is taken to be nearly done, in proportion to its age.
        left += [max(self.seconds(job) - age, age / 4) for job, age in running.items()]
        return max(sum(left) / lanes, *left, 0.0)


def _guess(job: Job) -> float:
    recipe = job.recipe
    tuning = recipe.tune_budget if recipe.tunes and recipe.tune_budget else 0
    return guess_seconds(recipe.model, job.data, len(job.seeds) + tuning)
