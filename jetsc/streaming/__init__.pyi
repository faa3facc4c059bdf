from .streams import Streams as Streams
from .streams import Update as Update
from .streams import Updates as Updates
