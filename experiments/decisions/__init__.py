"""Use a surrogate to explore a design space, find the best designs and choose the next runs."""
