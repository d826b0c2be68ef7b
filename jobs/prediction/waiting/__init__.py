"""Predict when the jobs that already wait will start, from the state of the queue.

`history` rebuilds the queue at any moment, `lookahead` simulates the scheduler from there, and
`features` describes each waiting job. `queues` collects those descriptions as examples, from which
the predictors in `base` and `learned` answer.
"""
