"""Score candidate designs by how much a run of each would be worth, and pick the best."""
