"""jetsc's speed and accuracy beside its peers. docs/benchmarks.md gives the method."""
