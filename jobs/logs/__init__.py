"""Read a scheduler's log, in any format, into one job table."""
