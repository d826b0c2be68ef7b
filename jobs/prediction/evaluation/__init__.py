"""Score the models for jobs on a log, report the scores, and tune the networks."""
