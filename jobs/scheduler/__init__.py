"""The scheduler model, which says when each of a cluster's jobs starts.

`translation` turns a job table and the cluster's `settings` into a `problem`. Two simulators solve
it and agree event by event: `reference` defines the model, and `compiled` is the one in use.
"""
