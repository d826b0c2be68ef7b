"""Design spaces: the values that each input may take, and the designs that they make."""
