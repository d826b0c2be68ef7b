"""The scheduler model, compiled with Numba. `reference.py` says what it does, and the two agree.

`simulation` handles the events, and `decisions` starts jobs. They work on the `queue` of waiting
jobs, the `running` jobs, the `plan` of future resources and each user's `fair_share`. Compiled code
cannot have objects, so each of these is a named tuple of arrays, with functions in place of
methods. A number that changes is kept in an array of one entry.
"""
