"""A cluster's settings: their types, their files, Slurm's configuration, and what-ifs."""
