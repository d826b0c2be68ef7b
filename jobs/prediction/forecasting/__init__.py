"""Forecast when jobs will start and finish, from a trained model and the cluster's state."""
