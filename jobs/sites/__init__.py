"""Talk to a live site: follow its jobs, export its log, and apply its rules to a new job.

A `source.Source` gives a site's jobs as rows of the job table. There are two of them: `slurm` polls
a real cluster, and `demo` replays a log in real time.
"""
