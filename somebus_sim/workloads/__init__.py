"""Workloads, which decide what is sent when. `engines.seam` says how they meet an engine."""
