"""The simulation kernel, on which workloads and engines build: events, servers, random numbers.

Much of it runs inside loops that Numba compiles. Such code casts an index to an unsigned type, as
in `np.uint32(link)`, to spare the check for negative indices.
"""
