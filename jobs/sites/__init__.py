"""Talk to a live site: follow its jobs, export its log, and apply its rules to a new job."""
