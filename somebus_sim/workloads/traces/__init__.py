"""Read traces of messages into scripts."""
