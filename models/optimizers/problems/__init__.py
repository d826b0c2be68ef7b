"""A least-squares problem: its residuals, bounds, loss and linear model."""
