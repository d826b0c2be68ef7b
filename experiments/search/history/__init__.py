"""The runs of a search: how they are stored, resumed and judged."""
