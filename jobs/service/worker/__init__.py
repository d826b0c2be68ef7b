"""The process that follows the cluster, predicts its jobs and answers what-ifs."""
