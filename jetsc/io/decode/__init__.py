"""Files, folders and frames as a table of cells, or as whole series where a format holds them."""
