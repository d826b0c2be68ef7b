"""What the machine does, apart from the event loop that makes it happen."""
