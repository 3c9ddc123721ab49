# The names of __init__.py for type checkers and editors, which cannot follow lazy imports.
from varinf import (
    bounding as bounding,
    canonical as canonical,
    diagnostics as diagnostics,
    elimination as elimination,
    errors as errors,
    examples as examples,
    formats as formats,
    functionals as functionals,
    graphs as graphs,
    lab as lab,
    model as model,
    pairwise as pairwise,
    solvers as solvers,
)
from varinf.bounding import bounds as bounds
from varinf.canonical import noisy_or as noisy_or
from varinf.elimination import exact as exact, exact_batch as exact_batch
from varinf.errors import (
    ImpossibleError as ImpossibleError,
    InputError as InputError,
    TooLargeError as TooLargeError,
)
from varinf.formats import read as read, write as write
from varinf.functionals import (
    Beliefs as Beliefs,
    Bethe as Bethe,
    FactoredEnergy as FactoredEnergy,
    Kikuchi as Kikuchi,
    MeanField as MeanField,
    Multipliers as Multipliers,
    TreeReweighted as TreeReweighted,
    constraints as constraints,
    energy as energy,
    entropy as entropy,
    lagrangian as lagrangian,
    residual as residual,
    value as value,
)
from varinf.graphs import (
    ClusterGraph as ClusterGraph,
    bethe_graph as bethe_graph,
    clique_tree as clique_tree,
    join_graph as join_graph,
)
from varinf.lab import compare as compare
from varinf.model import Model as Model
from varinf.pairwise import to_pairwise as to_pairwise
from varinf.solvers import (
    DoubleLoop as DoubleLoop,
    FixedPoint as FixedPoint,
    Gradient as Gradient,
    Newton as Newton,
    Solution as Solution,
    solve as solve,
)
