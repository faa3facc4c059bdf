"""Decoding files, folders and frames into a `Table` of cells, or directly into whole series."""
