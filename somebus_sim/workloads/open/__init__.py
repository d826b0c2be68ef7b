"""The workload of open mode: random messages at a given rate, a script's messages, or both."""
