from .networks.mfann import MFANN as MFANN
from .networks.regressors import MFANNRegressor as MFANNRegressor
from .networks.regressors import MFANNSGDRegressor as MFANNSGDRegressor
from .optimizers.levenberg_marquardt import LevenbergMarquardt as LevenbergMarquardt
from .registry import model_spec as model_spec
from .spec import ModelSpec as ModelSpec
