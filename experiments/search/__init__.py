"""Search a design space by running the simulator itself."""
