"""The one parser and the one grid, which files, second tables and live lines share."""
