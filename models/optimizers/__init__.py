"""Least-squares optimization in PyTorch."""
