"""The loops that train networks: one at a time, or many in a batch."""
