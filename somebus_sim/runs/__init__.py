"""Run a workload on a network, repeat the run, and summarize what was measured."""
