"""The service's metrics for Prometheus. They are totals, and name no job, user or account."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from somebus_sim.jobs.service.web.answers import STRANGER, Answers
from somebus_sim.jobs.service.web.supervisor import Supervisor

_SCORES = ("start", "start_beside_slurm", "run")


class Metrics(Collector):
    """Reads the present values whenever `registry` is scraped.

    Attributes:
        requests: Where the application records how long each request took.
    """

    def __init__(self, answers: Answers, worker: Supervisor) -> None:
        self._answers = answers
        self._worker = worker
        self.registry = CollectorRegistry()
        self.requests = Histogram(
            "somebus_request_seconds",
            "The time taken to answer.",
            ["route", "status"],
            registry=self.registry,
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics. One whose value is not known yet has no sample."""
        yield from self._health()
        yield from self._partitions()
        yield from self._accuracy()
        yield from self._steps()

    def _health(self) -> Iterator[Metric]:
        service = self._answers.service(STRANGER)
        drift = self._answers.document("accuracy").get("drift", False)
        learned_from = self._answers.document("forecast").get("jobs")
        yield _gauge("data_age_seconds", "The time since the last poll.", service["age"])
        yield _gauge("stale", "1 if the answers are no longer being renewed.", service["stale"])
        yield _gauge("drift", "1 if recent predictions have been worse than usual.", drift)
        yield _gauge("retraining", "1 while a model is being trained.", self._worker.is_training)
        yield _gauge("model_jobs", "The jobs that the model learned from.", learned_from)

    def _partitions(self) -> Iterator[Metric]:
        partitions = self._answers.document("cluster").get("partitions", [])

        def metric(name: str, field: str, text: str) -> Metric:
            values = {partition["name"]: partition[field] for partition in partitions}
            return _labelled(name, text, "partition", values)

        yield metric("jobs_waiting", "waiting", "The jobs that wait.")
        yield metric("jobs_running", "running", "The jobs that run.")
        yield metric("processors_in_use", "processors_in_use", "The processors in use.")

    def _accuracy(self) -> Iterator[Metric]:
        scores = self._answers.document("accuracy")

        def metric(name: str, field: str, text: str) -> Metric:
            values = {score: scores.get(score, {}).get(field) for score in _SCORES}
            return _labelled(name, text, "score", values)

        yield metric("error_seconds", "mean_error", "The mean error of past predictions.")
        yield metric("rival_error_seconds", "rival_mean_error", "That of squeue, or of the limits.")
        yield metric("coverage_ratio", "coverage", "The share that lay in their 90% range.")

    def _steps(self) -> Iterator[Metric]:
        worker = self._worker
        yield _labelled("step_seconds", "The time that a step last took.", "step", worker.seconds)
        yield _labelled("steps_total", "How often a step has run.", "step", worker.counts)
        yield _labelled("step_failures_total", "How often it has failed.", "step", worker.failures)


def _gauge(name: str, text: str, value: float | None) -> Metric:
    return GaugeMetricFamily(f"somebus_{name}", text, None if value is None else float(value))


def _labelled(name: str, text: str, label: str, values: Mapping[str, float | None]) -> Metric:
    """Return a metric with a sample for each key. By convention, a counter ends in `_total`."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"somebus_{name}", text, labels=[label])
    for key, value in dict(values).items():  # a copy, since another thread may add a key
        if value is not None:
            family.add_metric([key], value)
    return family
