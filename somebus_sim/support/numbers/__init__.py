"""Read numbers and their units, as people and spreadsheets write them."""
