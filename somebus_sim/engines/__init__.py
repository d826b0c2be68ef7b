"""Event loops that play the rules. Each `Machine` has `run(until)`, which returns a `Tally`."""
