"""Predict when the jobs that already wait will start, from the state of the queue."""
