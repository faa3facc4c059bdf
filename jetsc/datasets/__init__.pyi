from .archive import ARCHIVE as ARCHIVE
from .archive import PAPER_SETS as PAPER_SETS
from .archive import default_data_dir as default_data_dir
from .archive import select_datasets as select_datasets
from .demo import make_demo_recordings as make_demo_recordings
from .demo import pump_signal as pump_signal
