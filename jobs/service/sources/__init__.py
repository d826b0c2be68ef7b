"""Where the service gets its jobs: from Slurm, or from a log that is played as a demo."""
