"""Least-squares optimization in PyTorch.

`levenberg_marquardt.py` is the optimizer. In each step it wraps the closure as a problem
(`problems`), gets its Jacobian (`jacobians`), builds the damped equations (`systems`), and searches
for a damping that lowers the loss (`step.py`). If there is none, `convergence` decides whether the
point is a minimum.
"""
