from .archive import ARCHIVE as ARCHIVE
from .archive import PAPER_SETS as PAPER_SETS
from .archive import select_datasets as select_datasets
