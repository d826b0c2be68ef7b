"""What a log would have looked like under another scheduling policy, or on a changed cluster.

`policies.replay_jobs` takes the log's `workload` and runs a `simulation` for each policy. The
package `scoring` turns the outcomes into tables, and `report` turns those into words and a page.
"""
