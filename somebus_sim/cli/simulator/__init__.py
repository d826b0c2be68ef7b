"""The commands that run the simulator."""
