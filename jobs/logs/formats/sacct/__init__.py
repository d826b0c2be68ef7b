"""Read what Slurm's `sacct` prints, as text or as JSON."""
