"""Work out what `sbatch` would make of a batch script, without submitting it."""
