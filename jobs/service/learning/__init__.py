"""The service's model: the one that it starts with, its retraining, and its track record."""
