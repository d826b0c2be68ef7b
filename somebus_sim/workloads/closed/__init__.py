"""The workload of the closed modes: a fixed number of messages circulate among the processors."""
