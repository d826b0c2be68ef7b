from .evaluation.cross_validation import Comparison as Comparison
from .evaluation.cross_validation import cross_validate as cross_validate
from .evaluation.metrics import score as score
from .interconnect.reproduction import reproduce as reproduce
from .interconnect.reproduction import write_report as write_report
from .interconnect.runs import read_runs as read_runs
from .interconnect.study import Study as Study
