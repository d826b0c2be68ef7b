"""Independent tasks on local processes or a Dask cluster, which can be resumed."""
