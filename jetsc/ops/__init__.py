"""Array operations that the models are built from, with fast forms for CPUs and accelerators."""
