from .designs.design import Design as Design
from .designs.modes import MODES as MODES
from .designs.modes import Mode as Mode
from .designs.patterns import PATTERNS as PATTERNS
from .designs.traffic_matrix import read_traffic as read_traffic
from .names import MEASURES as MEASURES
from .queueing.analysis import Analysis as Analysis
from .queueing.analysis import analyze as analyze
from .results import Result as Result
from .simulation import simulate as simulate
from .simulation import simulate_difference as simulate_difference
from .support.errors import InputError as InputError
from .support.errors import SomebusWarning as SomebusWarning
from .sweeps import design_grid as design_grid
from .sweeps import sweep as sweep
from .topologies.registry import TOPOLOGIES as TOPOLOGIES
from .topologies.topology import Topology as Topology
from .workloads.collectives import collective as collective
from .workloads.traces import TraceResult as TraceResult
from .workloads.traces import replay_trace as replay_trace

__version__: str
