"""Features of a job, computed only from what was known when it was submitted."""
