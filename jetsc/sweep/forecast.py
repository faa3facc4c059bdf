"""How long jobs will take: for starting the longest first, and for showing the time left."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from jetsc.models import EAConvNet, Ensemble
from jetsc.models.base import GradientModel, Model
from jetsc.sweep.jobs import DataSummary, Job

# Rough seconds on two CPU cores. Only their proportions matter once a job has finished.
_PER_JOB = 1.5
_COMPILING_TRAINING = 3.5
_PER_SAMPLE = 5e-6  # for each sample in the training and test files
_PER_STEP, _PER_CONVNET_STEP = 5e-7, 5e-5  # for each gradient step and sample of length


def guess_seconds(model: Model, data: DataSummary, fits: int = 1) -> float:
    """A first guess, from sizes alone."""
    if isinstance(model, Ensemble):
        return sum(guess_seconds(member, data, fits) for member in model.members)
    fixed, per_length = _PER_JOB, _PER_SAMPLE * (data.train + data.test) * data.channels
    if isinstance(model, GradientModel):
        fixed += _COMPILING_TRAINING
        steps = model.steps or model.default_steps(data.train)
        per_length += steps * (_PER_CONVNET_STEP if isinstance(model, EAConvNet) else _PER_STEP)
    return fixed + fits * data.length * per_length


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
    return guess_seconds(job.recipe.model, job.data, len(job.seeds) + job.recipe.candidates)
