"""What `scripts/gpu` runs. Only packing needs more than the standard library."""
