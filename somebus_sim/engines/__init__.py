"""Engines, which carry a workload's messages through a network.

Each model of a network has one file, with a compiled engine and its SimPy reference. `selection`
chooses among them, and `seam` says what an engine may ask of a workload. `kernel` has the parts
that engines and workloads share.
"""
