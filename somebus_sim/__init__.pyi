from .design import Design as Design
from .errors import InputError as InputError
from .errors import SomebusWarning as SomebusWarning
from .names import MEASURES as MEASURES
from .simulation import Result as Result
from .simulation import simulate as simulate
from .sweeps import design_grid as design_grid
from .sweeps import sweep as sweep

__version__: str
