"""Jacobians: how they are held, and how they are computed."""
