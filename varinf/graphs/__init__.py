from varinf.graphs.clusters import *
from varinf.graphs.trees import *
