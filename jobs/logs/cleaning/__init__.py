"""Turn the records that a format has read into one sound row for each job."""
