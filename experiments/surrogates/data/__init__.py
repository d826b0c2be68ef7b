"""Read a table of runs into the inputs and targets that a model learns from."""
