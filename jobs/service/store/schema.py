"""The tables of the service's database. Times are Unix times, and durations are seconds."""

FILE = "service.sqlite"
VERSION = 5
FIRST_WITH_JOB_TABLE = 3  # before that version, the table `jobs` held sacct's text
FIRST_WITH_PLACEMENT = 4

# The condition for the jobs that wait or run.
IN_QUEUE = '"end" IS NULL AND left_queue IS NULL'

# A search for a job that has ended reads only this index.
JOBS_BY_USER = 'CREATE INDEX jobs_by_user ON jobs (user, "end", name, job_id, "partition")'

# The job table, with the columns of `JobLog.jobs` and then those of `JobLog.queue`. A job that
# Slurm requeued or resized has a row for each of its submit times. `left_queue` is when a job went
# from the queue, for as long as accounting has not told how it ended.
JOBS = (
    """CREATE TABLE jobs (
        job_id TEXT NOT NULL,
        submit REAL NOT NULL,
        wait REAL,
        run REAL,
        processors REAL,
        time_limit REAL,
        user TEXT NOT NULL,
        state TEXT NOT NULL,
        start REAL,
        "end" REAL,
        eligible REAL,
        hold TEXT NOT NULL,
        allocated REAL,
        memory REAL,
        gpus REAL,
        executable_size REAL,
        name TEXT NOT NULL,
        "partition" TEXT NOT NULL,
        qos TEXT NOT NULL,
        account TEXT NOT NULL,
        cluster TEXT NOT NULL,
        nodes REAL,
        memory_used REAL,
        cpu_time REAL,
        history TEXT NOT NULL,
        node_memory_used REAL,
        task_memory_used REAL,
        min_nodes REAL,
        gpu_type TEXT NOT NULL DEFAULT '',
        constraints TEXT NOT NULL DEFAULT '',
        required_nodes TEXT NOT NULL DEFAULT '',
        excluded_nodes TEXT NOT NULL DEFAULT '',
        "exclusive" TEXT NOT NULL DEFAULT '',
        licenses TEXT NOT NULL DEFAULT '',
        reservation TEXT NOT NULL DEFAULT '',
        node_list TEXT NOT NULL DEFAULT '',
        reason TEXT NOT NULL DEFAULT '',
        dependency TEXT NOT NULL DEFAULT '',
        priority REAL,
        expected_start REAL,
        throttle REAL,
        left_queue REAL,
        UNIQUE (job_id, submit)
    )""",
    'CREATE INDEX jobs_by_end ON jobs ("end", left_queue, state DESC, submit)',
    f"CREATE INDEX jobs_in_queue ON jobs (user, state DESC, submit) WHERE {IN_QUEUE}",
    JOBS_BY_USER,
)

# The predicted moments in a job's life: medians, and the ends of their 90% intervals.
TIMES = ("start", "start_low", "start_high", "finish", "finish_low", "finish_high")
RUN_TIMES = ("run", "run_low", "run_high")
# `made` is when the prediction was made, and `state` was then the job's state. `slurm_start` is
# what `squeue --start` said.
PREDICTION = ("job_id", "submit", "made", "state", *TIMES, *RUN_TIMES, "slurm_start", "model")

TABLES = (
    *JOBS,
    f"""CREATE TABLE predictions ({", ".join(PREDICTION)}, PRIMARY KEY (job_id, submit, made))
        WITHOUT ROWID""",
    # The present answer for each job that waits or runs, as JSON.
    """CREATE TABLE answers (job_id TEXT PRIMARY KEY, user TEXT, state TEXT, body TEXT)
        WITHOUT ROWID""",
    # Everything else, as JSON: the clock, the site's configuration, summaries and scores.
    "CREATE TABLE documents (name TEXT PRIMARY KEY, body TEXT)",
)
