"""The tests that tell a local minimum from any other point at which no step is found.

`examination.py` runs them in order, and `stops.py` holds their verdicts.
"""
