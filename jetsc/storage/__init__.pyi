from .digests import digest as digest
from .files import replacing as replacing
