"""Studies with our own simulator: load curves, busy servers and the pretrained surrogate."""
