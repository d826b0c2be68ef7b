"""The cluster as the last poll saw it, which is what every prediction starts from."""

from dataclasses import dataclass, replace
from typing import Self

from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.store.jobs import StoredJobs
from somebus_sim.jobs.sites.site import Site

_MOST_ENDED = 100_000  # jobs that are read, which bounds the memory; the store keeps all


@dataclass(frozen=True)
class Present:
    """A cluster and its latest jobs, at the Unix time `now`."""

    log: JobLog
    site: Site
    now: float

    @classmethod
    def of(cls, store: Store) -> Self:
        """Read the store, which must hold at least one poll."""
        with store.transaction(writes=False):
            clock = store.get("clock")
            site = Site.of(store.get("site"))
            log = StoredJobs(store).log(_MOST_ENDED, clock["timezone"])
        log = replace(log, processors=dict.fromkeys(log.clusters, site.processors))
        # The controller's clock may be a little ahead of ours.
        now = max(clock["now"], log.last_event) if len(log.jobs) else clock["now"]
        return cls(log, site, float(now))
