"""Ask a live Slurm cluster for its jobs and settings, through Slurm's own commands."""
