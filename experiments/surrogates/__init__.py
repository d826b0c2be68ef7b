"""Models of any table: compare them, train one, and predict with it."""
