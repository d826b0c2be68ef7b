"""Advice on what time limit and how many processors to request, and where to submit."""
