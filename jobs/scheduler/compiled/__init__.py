"""The scheduler model, compiled and as a plain reference. Both solve a `Problem`."""
