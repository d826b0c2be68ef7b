"""What was known about a job in the second of its submission."""
