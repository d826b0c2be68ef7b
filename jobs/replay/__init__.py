"""What a log would have looked like under another scheduling policy, or on a changed cluster.

`policies.replay_jobs` takes the log's `workload`, runs a `simulation` for each policy, and turns
the waits into `scores`, `findings` and a report `page`.
"""
