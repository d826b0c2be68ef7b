"""The networks as Lightning modules."""
