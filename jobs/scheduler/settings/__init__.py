"""A cluster's settings: as a file, from Slurm's configuration, or inferred from a log."""
