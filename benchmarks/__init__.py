"""Benchmarks of jetsc against other implementations. docs/benchmarks.md gives the method."""
