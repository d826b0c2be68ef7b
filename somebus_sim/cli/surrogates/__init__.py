"""The commands that learn from tables of runs, and that choose designs."""
