"""Predictions and their 90% intervals: near the runs, between their levels, and beyond them."""
