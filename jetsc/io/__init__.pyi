from .spreadsheet import as_cell as as_cell
