"""Discrete-event engines. Each has a `Machine` whose `run(until)` returns a `Tally`."""
