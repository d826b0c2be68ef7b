"""Cut a file with a row for each job into columns, a block of lines at a time."""
