from .descent import Run as Run
from .preparation import prepare as prepare
from .replicas import Replicas as Replicas
from .replicas import padded_cases as padded_cases
from .scaling import Normalisation as Normalisation
from .step import Knobs as Knobs
from .step import Program as Program
from .step import train_step as train_step
