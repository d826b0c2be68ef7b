"""The shapes of the API's JSON, from which its OpenAPI description is made."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

LONGEST_TEXT = 1024  # characters, which no value of an option needs
MOST_COMPONENTS = 16  # of a heterogeneous job, beside its first

Text = Annotated[str, StringConstraints(max_length=LONGEST_TEXT)]
Row = dict[str, str | int | float | None]


class Service(BaseModel):
    """The state of the service, which comes with every answer."""

    user: str | None = Field(description="Who asked. A demo has no login.")
    sees_all: bool
    demo: bool
    as_of: datetime | None = Field(description="The cluster's time at the last poll.")
    age: float | None = Field(description="The seconds since that poll.")
    stale: bool = Field(description="Whether the answers are no longer being renewed.")
    timezone: str
    cluster: str = Field(description="Slurm's name for the cluster. A demo has none.")
    interval: float
    notices: list[str] = Field(description="What a reader of the answers should know.")


class Answer(BaseModel):
    """What every answer has."""

    service: Service


class Times(BaseModel):
    """Medians, each with a 90% range. What cannot be predicted is null."""

    start: datetime | None
    start_low: datetime | None
    start_high: datetime | None
    finish: datetime | None
    finish_low: datetime | None
    finish_high: datetime | None


class Job(Times):
    """A job or an array's task. A start or a finish that has happened has a range of no width."""

    job_id: str
    user: str
    account: str
    name: str
    partition: str
    state: str
    processors: int | None
    gpus: int | None
    memory: float | None = Field(description="The megabytes that the whole job requests.")
    memory_used: float | None = Field(description="Its peak in megabytes, once it has ended.")
    time_limit: str = Field(description="As Slurm writes it, or empty if the job has none.")
    submit: datetime
    cause: Literal[
        "", "priority", "resources", "limit", "dependency", "hold", "begin", "never", "other"
    ]
    why: str = Field(description="Why it waits, in plain words.")
    slurm_reason: str
    slurm_start: datetime | None = Field(description="What `squeue --start` says.")
    predicted_at: datetime | None


class Jobs(Answer):
    """A page of jobs: the running ones, the waiting ones, and then those that ended last."""

    total: int = Field(description="How many jobs were found, on all pages.")
    running: int = Field(description="This and `waiting` count the queue, whatever was searched.")
    waiting: int
    jobs: list[Job]


class Trial(BaseModel):
    """What `sbatch --test-only` said of a job, when its user ran it."""

    model_config = ConfigDict(extra="forbid")
    refusal: Text = Field("", description="Slurm's words, if it refused the job.")
    wait: float | None = Field(None, ge=0, le=5e9, description="Its estimate, in seconds.")
    processors: int = Field(0, ge=0, le=10**9)
    nodes: str = Field("", max_length=20_000)
    partition: Text = ""
    cluster: Text = ""


class Question(BaseModel):
    """A job that is not submitted."""

    model_config = ConfigDict(extra="forbid")
    script: str | None = Field(None, description="A batch script. It is neither run nor stored.")
    options: dict[Text, Text] = Field(
        {},
        max_length=150,
        description="sbatch's options, by their long names. They override the script's.",
        examples=[{"time": "2:00:00", "ntasks": "8", "job-name": "fit"}],
    )
    components: list[dict[Text, Text]] = Field(
        [],
        max_length=MOST_COMPONENTS,
        description="The options of a heterogeneous job's further components, if it has no script.",
    )
    trial: Trial | None = Field(None, description="Without it, `can_run` is never true.")
    risk: Text | float = Field(
        "5%", description="The probability of running out of time or memory."
    )
    user: Text | None = Field(None, description="An operator may ask for another user.")


class Advice(BaseModel):
    """A time limit in seconds, or the whole job's memory in megabytes."""

    requested: float | None
    advised: float | None
    reason: str
    text: str = Field("", description="The advice, or why there is none, as a whole sentence.")
    lines: list[str]


class Change(Times):
    """A change that finishes the job sooner, by the seconds that it `saves`, or lets it run."""

    change: str
    lines: list[str]
    saves: float | None
    caveat: str = Field(description="What the change risks, such as preemption, or nothing.")


class Check(Answer, Times):
    """What would become of the job."""

    can_run: bool | None = Field(description="It is null if that is not known for sure.")
    why: str
    options: dict[str, str] = Field(description="Those that were read, of the first component.")
    request: Row
    is_killed: bool = Field(False, description="Whether `finish` is when its limit would kill it.")
    time_advice: Advice
    memory_advice: Advice
    changes: list[Change]
    why_no_changes: str = ""
    warnings: list[str] = Field([], description="Such as that its limit will probably kill it.")
    notes: list[str]


class Hour(BaseModel):
    """The predicted load at one time of the next day."""

    time: datetime
    processors_in_use: float = Field(description="By the jobs that are already submitted.")
    gpus_in_use: float = 0
    waiting: int
    processors_expected: float | None = Field(None, description="With the usual new jobs too.")
    gpus_expected: float | None = None


class Load(BaseModel):
    """How full a cluster or a partition is, now and in each hour of the next day."""

    processors: float | None = Field(None, description="Its capacity.")
    gpus: float | None = Field(None, description="It is null if there are none.")
    capacity_is_inferred: bool = Field(False, description="From the most that has run at once.")
    processors_down: float = Field(0, description="The part of the capacity that does not work.")
    gpus_down: float = 0
    processors_in_use: float = Field(0, description="On its nodes, by the jobs of any partition.")
    gpus_in_use: float = 0
    running: int = 0
    waiting: int = 0
    processors_waiting: float = 0
    gpus_waiting: float = 0
    is_full: bool = Field(False, description="Whether 90% of its processors or GPUs are in use.")
    summary: str = ""
    next_day: list[Hour] = []


class Partition(Load):
    """The load of one partition."""

    name: str


class Cluster(Answer, Load):
    """The load of the cluster and of its partitions."""

    partitions: list[Partition] = []
    notes: list[str] = []


class Waste(BaseModel):
    """What one user has wasted, as `somebus jobs usage` counts it."""

    rank: int
    user: str
    processor_hours_wasted: float
    processor_hours_held: float
    share_wasted: float
    cause: str = Field(description="What most of it went to.")


class Usage(Answer):
    """The tables of `somebus jobs usage`, for the last 30 days. A user gets only their own rows."""

    since: datetime | None = None
    until: datetime | None = None
    unit: str = "processor-hours"
    summary: str = "No job has finished yet."
    total: Row = {}
    waste: list[Waste] = Field([], description="The users who wasted most come first.")
    waste_summary: str = ""
    by_account: list[Row] = []
    by_user: list[Row] = []
    by_partition: list[Row] = []
    waits: list[Row] = []
    changes: list[Row] = []
    notes: list[str] = []


class Accuracy(Answer):
    """Errors in seconds. The rival is `squeue --start` for starts, and the limit for run times."""

    trust: Literal["yes", "no", "unknown"] = Field("unknown", description="The ranges of starts.")
    verdict: str = "No prediction has been scored yet."
    start: Row = {}
    start_beside_slurm: Row = {}
    run: Row = {}
    drift: bool = False
    concerns: list[str] = []
    training: dict[str, Any] | None = Field(None, description="How the last retraining went.")


class Token(BaseModel):
    """A secret. A demo needs none."""

    token: Text | None
