"""The results of a replay in words, and on a page."""
