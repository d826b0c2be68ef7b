"""Reading what users bring, and writing results safely."""
