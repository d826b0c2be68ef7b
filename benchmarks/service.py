"""Measure the service on a real Slurm, and on a very large cluster that a log stands in for.

Usage: service.py [live | kills | large | search | steady]...
The first two need root, after `make slurm`.
"""

import asyncio
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psutil
from job_logs import write_log
from measure import run_parts
from real_slurm import ACCOUNTS, busy_cluster, submit_jobs

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.commands import SOMEBUS
from helpers.servers import wait_until
from helpers.service import Service, as_user
from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.store.listing import Query, find_jobs

SCRATCH = tempfile.TemporaryDirectory()
REFRESHES = 'somebus_steps_total{step="predict"}'
CLIENTS = 50
SETTLING = 15  # seconds for accounting and the service to hear of the last job's end
# A fifth of the jobs are one user's, and the last 20,000 wait.
MILLION_JOBS = """
    WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1020000)
    INSERT INTO jobs (
        job_id, submit, "end", state, user, name, "partition", hold, qos, account, cluster, history
    )
    SELECT n, 10 * n,
        CASE WHEN n <= 1000000 THEN 10 * n + n % 977 END,
        CASE WHEN n <= 1000000 THEN 'completed' ELSE 'pending' END,
        CASE WHEN n % 5 = 0 THEN 'busy' ELSE 'user' || (n % 499) END,
        'relax-sample-' || (n % 50000), 'batch', '', 'normal', 'physics', '', ''
    FROM numbers"""


def _folder() -> Path:
    return Path(tempfile.mkdtemp(dir=SCRATCH.name))


def _stored(service: Service, query: str) -> list:
    with closing(sqlite3.connect(service.state / "service.sqlite")) as sql:
        return sql.execute(query).fetchall()


def _gigabytes(service: Service) -> float:
    """The resident memory of all the service's processes together."""
    main = psutil.Process(service.process.pid)
    total = 0
    for process in (main, *main.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total / 2**30


def _status_seconds(service: Service, *options: str) -> str:
    seconds = []
    for _ in range(20):
        began = time.perf_counter()
        command = [SOMEBUS, "jobs", "status", *options]
        subprocess.run(command, env=service.environment, check=True, stdout=subprocess.DEVNULL)
        seconds.append(time.perf_counter() - began)
    return f"`jobs status`: median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s"


def live():
    """Start with no history, and score the predictions for 600 jobs."""
    options = "--interval", 2, "--operators", "root"
    with (
        busy_cluster() as slurm,
        Service(_folder(), *options, environment=slurm.environment) as service,
    ):
        service.ready()
        with ThreadPoolExecutor() as pool:
            submitting = pool.submit(submit_jobs, slurm, 600, seed=0)
            delays = []
            for _ in range(20):
                time.sleep(20 + random.random() * 2)
                job = slurm.submit("true", "--hold", user=as_user("games"))
                began = time.monotonic()
                while job not in service.jobs("games"):
                    time.sleep(0.1)
                delays.append(time.monotonic() - began)
                slurm("scancel", job)
            print(f"A new job appears after at most {max(delays):.1f} s, at an interval of 2 s")
            print(_status_seconds(service))
            submitting.result()
        wait_until(lambda: not service.jobs("root"), 1800)
        time.sleep(SETTLING)
        for name, value in service.get("accuracy", user="root").items():
            print(f"{name}: {value}")
        print(service.log.read_text())


def kills():
    """Kill the service ten times and restart slurmctld, and compare the store with sacct."""
    options = "--interval", 1, "--timeout", 3, "--operators", "root"
    with (
        busy_cluster() as slurm,
        Service(_folder(), *options, environment=slurm.environment) as service,
    ):
        service.ready()
        made = set()
        for kill in range(10):
            with ThreadPoolExecutor() as pool:
                pool.submit(submit_jobs, slurm, 6, seed=kill)
                time.sleep(random.uniform(1, 9))
                made |= {*_stored(service, "SELECT * FROM predictions")}
                service.kill()
            if kill == 4:
                slurm.stop_controller()
            service.start()
            if kill == 4:
                service.ready("stale")
                slurm.start_controller()
        wait_until(lambda: not slurm("squeue", "-h"), 600)
        time.sleep(SETTLING)
        logged = _jobs_in_sacct(slurm)
        stored = sorted(
            _stored(service, 'SELECT job_id, user, submit, start, "end", state FROM jobs')
        )
        print(f"{len(logged)} jobs of {len(ACCOUNTS)} users")
        print(f"The store equals sacct: {stored == logged}")
        lost = made - set(_stored(service, "SELECT * FROM predictions"))
        print(f"Of {len(made)} predictions, {len(lost)} were lost")


def _jobs_in_sacct(slurm) -> list[tuple]:
    fields = "JobID,User,Submit,Start,End,State"
    text = slurm("env", "SLURM_TIME_FORMAT=%s", "sacct", "-aXDnP", "-Snow-1hours", "-o", fields)
    jobs = []
    for line in text.splitlines():
        job_id, user, submit, start, end, state = line.split("|")
        jobs.append((job_id, user, int(submit), int(start), int(end), state.lower()))
    return sorted(jobs)


async def _clients(service: Service, pause: float, seconds: float) -> list[float]:
    """Return each answer's time, with every client waiting `pause` between its requests."""
    end = time.monotonic() + seconds
    times = []

    async def client(number: int) -> None:
        paths = [f"jobs?user=user{number + 1}"] * 6 + ["jobs", "cluster", "usage", "accuracy"]
        reader, writer = await asyncio.open_connection("127.0.0.1", service.port)
        while time.monotonic() < end:
            await asyncio.sleep(pause * 2 * random.random())
            began = time.perf_counter()
            writer.write(f"GET /api/v1/{random.choice(paths)} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
            times.append(time.perf_counter() - began)
        writer.close()

    await asyncio.gather(*map(client, range(CLIENTS)))
    return times


def _load(service: Service, when: str) -> None:
    for pause in (1, 0):
        times = asyncio.run(_clients(service, pause, 20))
        slow = 1000 * statistics.quantiles(times, n=20)[-1]
        print(
            f"{when}, {CLIENTS} clients that pause {pause} s: 95% of {len(times):,} answers "
            f"within {slow:.0f} ms"
        )


def _wait(holds, seconds: float) -> None:
    """Wait for a condition, without burdening the service that is being measured."""
    wait_until(holds, seconds, pause=0.5)


def _next_refresh(service: Service) -> str:
    """Wait for the next refresh, and return the seconds that its steps took."""
    count = service.metric(REFRESHES)
    _wait(lambda: service.metric(REFRESHES) > count, 600)
    texts = []
    for step in ("poll", "predict", "summarize"):
        seconds = service.metric(f'somebus_step_seconds{{step="{step}"}}')
        texts.append(f"{step} {seconds:.1f} s")
    return ", ".join(texts)


def _peak_gigabytes(service: Service) -> float:
    """Watch the service until it ends."""
    peak = 0.0
    while service.process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, _gigabytes(service))
        time.sleep(0.2)
    return peak


def _measure_large(service: Service) -> None:
    service.ready()
    _wait(lambda: service.metric("somebus_retraining"), 900)
    began = time.monotonic()
    [(stored,)] = _stored(service, "SELECT count(*) FROM jobs")
    print(f"{stored:,} jobs are stored, and {service.get('cluster')['waiting']:,} wait")
    print("During retraining:", _next_refresh(service))
    _load(service, "During retraining")
    print(f"It was still retraining: {bool(service.metric('somebus_retraining'))}")

    _wait(lambda: not service.metric("somebus_retraining"), 1800)
    print(f"Retraining took {time.monotonic() - began:.0f} s:", service.get("accuracy")["training"])
    for _ in range(3):
        print("After it:", _next_refresh(service))
    _load(service, "After it")
    print(_status_seconds(service, "--user", "user1"))

    began = time.monotonic()
    service.get("check", {"user": "user7", "options": {"time": "600", "ntasks": "16"}})
    print(f"A check takes {time.monotonic() - began:.1f} s")
    megabytes = (service.state / "service.sqlite").stat().st_size / 2**20
    made = _stored(service, "SELECT count(*) FROM predictions GROUP BY made")
    print(f"The store has {megabytes:.0f} MB; predictions by refresh: {made}")
    print(service.log.read_text())


def large():
    """A million past jobs and 20,000 waiting."""
    folder = _folder()
    log = folder / "large.log"
    with ProcessPoolExecutor(1) as pool:  # so that this process stays small
        pool.submit(write_log, log, jobs=1_020_000, pending=20_000).result()
    options = "--demo", log, "--rate", 100_000, "--interval", 30
    with Service(folder, *options) as service, ThreadPoolExecutor() as pool:
        peak = pool.submit(_peak_gigabytes, service)
        try:
            _measure_large(service)
        finally:
            service.kill()
        print(f"Peak memory {peak.result():.2f} GB")


def search():
    """Find jobs among a million that have ended, as an operator and as two users."""
    store = Store(_folder())
    with store.transaction():
        store.sql.execute(MILLION_JOBS)
    searches = {
        "no search": "",
        "a common word": "RELAX",
        "a rare word": "49995",
        "no match": "zzz",
    }
    for user in ("user7", "busy", None):
        for kind, words in searches.items():
            began = time.process_time()
            total, _ = find_jobs(store, Query(user, search=words, state="all", limit=50))
            seconds = time.process_time() - began
            print(f"{user or 'an operator'}, {kind}: {total:,} jobs in {seconds:.3f} s")


def steady():
    """The memory over 1,000 refreshes of a demo, with retraining, while a client asks."""
    folder = _folder()
    log = folder / "example.log"
    subprocess.run([SOMEBUS, "jobs", "example", "--jobs", "20000", "--out", log], check=True)
    with Service(folder, "--demo", log, "--speed", 600, "--interval", 0.2) as service:
        service.ready()
        for count in range(100, 1101, 100):
            while service.metric(REFRESHES) < count or service.metric("somebus_retraining"):
                service.jobs()
                time.sleep(0.5)
            print(f"After {count} refreshes: {_gigabytes(service):.3f} GB")
        print(service.get("accuracy"), service.log.read_text())


if __name__ == "__main__":
    run_parts(live, kills, large, search, steady)
