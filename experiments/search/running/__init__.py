"""Make one run of a design: by a command, a Python function or our own simulator."""
