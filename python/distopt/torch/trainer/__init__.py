"""The trainer that `distopt.parallelize` returns, with its programs, batches and checkpoints."""
