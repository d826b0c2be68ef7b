"""Run independent tasks on local processes or a Dask cluster, and resume an interrupted run."""
