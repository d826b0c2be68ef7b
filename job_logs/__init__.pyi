from .features.timeline import job_features as job_features
from .log import JobLog as JobLog
from .reading import read_log as read_log
from .scheduling.example import example_log as example_log
