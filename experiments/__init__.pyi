from .decisions.active import learn as learn
from .decisions.active import propose as propose
from .decisions.exploration import Exploration as Exploration
from .decisions.exploration import explore as explore
from .decisions.suggestion import suggest as suggest
from .evaluation.cross_validation import Comparison as Comparison
from .evaluation.metrics import score as score
from .interconnect.load_curves import LoadCurves as LoadCurves
from .interconnect.load_curves import curves as curves
from .interconnect.pretraining import pretrain as pretrain
from .interconnect.reproduction import reproduce as reproduce
from .interconnect.reproduction import write_report as write_report
from .interconnect.servers import write_servers as write_servers
from .interconnect.study import Study as Study
from .interconnect.validation import Validation as Validation
from .interconnect.validation import validate as validate
from .search.commands import Command as Command
from .search.optimization import Optimization as Optimization
from .search.optimization import optimize as optimize
from .search.sampler import SurrogateSampler as SurrogateSampler
from .simulators.base import Simulator as Simulator
from .simulators.registry import SIMULATORS as SIMULATORS
from .simulators.runs import read_runs as read_runs
from .surrogates.comparison import compare as compare
from .surrogates.model import Surrogate as Surrogate
from .surrogates.model import load_surrogate as load_surrogate
from .surrogates.training import train as train
from .surrogates.tuning import tune as tune

# The names in `aliases.JOB_NAMES`. lazy_loader allows no import of `Any` here.
def __getattr__(name: str): ...  # type: ignore[no-untyped-def]
