"""A table and its Schema as series and labels. Nothing is guessed: a misfit is an error."""
