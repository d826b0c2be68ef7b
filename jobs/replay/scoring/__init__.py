"""Score what each policy gives, count the work that it loses, and compare the policies."""
