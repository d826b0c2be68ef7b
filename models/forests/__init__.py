"""A forest of randomized trees that predicts whole distributions and learns online."""
