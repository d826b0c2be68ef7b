"""The commands that run a simulator again and again: `optimize` and `learn`."""
