"""Cross-validation, searches and scores, for any table."""
