# The public names. Editors and type checkers read this file, and so does the lazy loader.

from .api.cross_validation import cross_validate as cross_validate
from .api.data import Data as Data
from .api.data import read_data as read_data
from .api.fitting import fit as fit
from .api.inference import infer as infer
from .api.inference import infer_shard as infer_shard
from .api.network import Network as Network
from .api.network import load_network as load_network
from .api.problem import Problem as Problem
from .api.problem import load_problem as load_problem
from .api.result import Result as Result
from .api.result import load_result as load_result
from .api.simulation import identifiability as identifiability
from .api.simulation import simulate as simulate
from .api.solution import Online as Online
from .api.solution import Solution as Solution
from .api.solution import load_solution as load_solution
from .api.solution import solve as solve
from .models.tabular.problem import TabularProblem as TabularProblem
from .shards import merge as merge
from .studies.experiments import reproduce as reproduce
from .studies.study import steps_needed as steps_needed
from .studies.study import study as study
from .studies.study import study_shard as study_shard
from .utils.errors import ConvergenceWarning as ConvergenceWarning
from .utils.errors import FitError as FitError
from .utils.errors import FitWarning as FitWarning
from .utils.errors import ImpossibleDataError as ImpossibleDataError
from .utils.errors import InputError as InputError
from .utils.errors import TooLargeError as TooLargeError
from .utils.errors import UnavailableError as UnavailableError

__version__: str
