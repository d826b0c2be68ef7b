"""What is known about the simulators whose tables the surrogates learn."""
