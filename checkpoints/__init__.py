"""The pretrained surrogate; README.md is its card."""
