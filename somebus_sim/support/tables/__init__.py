"""Read users' tables, in the many formats and number styles that other programs save."""
