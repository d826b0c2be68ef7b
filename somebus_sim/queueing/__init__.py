"""Queueing theory of the machine: exact where it has product form, and approximate elsewhere."""
