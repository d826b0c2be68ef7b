"""The description of a machine and its workload."""
