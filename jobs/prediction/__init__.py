"""Predict the run times and waits of jobs: the models, their evaluation, and forecasts."""
