"""What a log would have looked like under another scheduling policy."""
