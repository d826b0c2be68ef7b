"""The process that polls the cluster, predicts its jobs and checks jobs that are not submitted."""
