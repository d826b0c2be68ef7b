"""Follow a live cluster, and answer its users over HTTP.

The service is three processes, which share one SQLite file, the `store`:

- `web` answers requests from the store. It imports nothing heavy, so it stays quick and small.
- `worker` polls a `Source` of `jobs.sites`, stores the jobs, and predicts them.
- `learning.retraining` is started by the worker whenever the model is due to be trained again.

`server.serve` starts the service, and `client` asks it.
"""
