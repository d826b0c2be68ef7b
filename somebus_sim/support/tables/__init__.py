"""Read the tables that users bring, as they really save them."""
