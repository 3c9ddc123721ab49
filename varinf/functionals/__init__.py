from varinf.functionals.factored import *
from varinf.functionals.stationarity import *
