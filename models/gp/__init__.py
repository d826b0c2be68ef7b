"""Gaussian process regression: kernels, the marginal likelihood and the posterior.

The method and the notation are those of Rasmussen and Williams, "Gaussian Processes for Machine
Learning" (2006).
"""
