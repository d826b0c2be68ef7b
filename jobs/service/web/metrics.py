"""The service's metrics for Prometheus. They are totals, and name no job, user or account."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from somebus_sim.jobs.service.web.access import Viewer
from somebus_sim.jobs.service.web.answers import Answers
from somebus_sim.jobs.service.web.supervisor import Supervisor


class Metrics(Collector):
    """Reads the present values whenever `registry` is scraped."""

    def __init__(self, answers: Answers, worker: Supervisor) -> None:
        self._answers, self._worker, self.registry = answers, worker, CollectorRegistry()
        self.requests = Histogram(
            "somebus_request_seconds",
            "The time taken to answer.",
            ["route", "status"],
            registry=self.registry,
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics that are known."""
        worker, service = self._worker, self._answers.service(Viewer(None, False))
        scores, partitions = (
            self._answers.document("accuracy"),
            self._answers.document("cluster").get("partitions", []),
        )

        def scored(name: str) -> dict[str, float | None]:
            return {
                key: scores.get(key, {}).get(name) for key in ("start", "start_beside_slurm", "run")
            }

        def by_partition(name: str) -> dict[str, float | None]:
            return {each["name"]: each[name] for each in partitions}

        for name, text, value in (
            ("data_age_seconds", "The time since the last look at the cluster.", service["age"]),
            ("stale", "1 if the answers are no longer being renewed.", service["stale"]),
            (
                "drift",
                "1 if recent predictions have been worse than usual.",
                scores.get("drift", 0),
            ),
            ("retraining", "1 while a model is being trained.", worker.is_training),
            (
                "model_jobs",
                "The jobs that the model learned from.",
                self._answers.document("forecast").get("jobs"),
            ),
        ):
            yield GaugeMetricFamily(
                f"somebus_{name}", text, None if value is None else float(value)
            )
        for name, text, label, values in (
            ("jobs_waiting", "The jobs that wait.", "partition", by_partition("waiting")),
            ("jobs_running", "The jobs that run.", "partition", by_partition("running")),
            (
                "processors_in_use",
                "The processors in use.",
                "partition",
                by_partition("processors_in_use"),
            ),
            ("error_seconds", "The mean error of past predictions.", "score", scored("mean_error")),
            (
                "rival_error_seconds",
                "That of squeue, or of the limits.",
                "score",
                scored("rival_mean_error"),
            ),
            (
                "coverage_ratio",
                "The share that lay in their 90% range.",
                "score",
                scored("coverage"),
            ),
            ("step_seconds", "The time that a step last took.", "step", dict(worker.seconds)),
            ("steps_total", "How often a step has run.", "step", dict(worker.counts)),
            ("step_failures_total", "How often it has failed.", "step", dict(worker.failures)),
        ):
            kind = CounterMetricFamily if name.endswith("total") else GaugeMetricFamily
            family = kind(f"somebus_{name}", text, labels=[label])
            for key, amount in values.items():
                if amount is not None:
                    family.add_metric([key], amount)
            yield family
