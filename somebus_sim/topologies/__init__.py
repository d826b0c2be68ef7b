"""The networks. Each is one object that gives its links and routes."""
