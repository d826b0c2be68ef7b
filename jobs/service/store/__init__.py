"""The service's SQLite file: the job table, every prediction made, and the present answers."""
