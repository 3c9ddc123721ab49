from varinf.solvers.solve import *
from varinf.solvers.gradient import Gradient
