"""What to request, and where to submit."""
