"""What the jobs of a log asked for, held and used, and which changes would free the most."""
