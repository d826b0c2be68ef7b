"""Workloads whose messages depend on one another: collectives and traces."""
