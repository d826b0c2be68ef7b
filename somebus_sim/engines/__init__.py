"""Event loops that play the rules."""
