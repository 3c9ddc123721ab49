from .comparison import Comparison as Comparison, compare as compare
from .drawings import draw as draw
from .results import Results as Results, load as load
from .runner import run as run
