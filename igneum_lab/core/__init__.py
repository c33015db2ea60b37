"""The hash: primitives, ops, programs, datasets, the reference interpreter and the dataflow analysis."""
