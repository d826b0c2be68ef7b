"""Queueing models of the machine: exact for product-form networks, and otherwise approximate."""
