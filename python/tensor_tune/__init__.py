"""Tunes neural networks, and runs the libraries that `tune` builds."""

from ._compile import build, compile
from ._errors import ArgumentError, TuneError, TuneWarning
from ._model import Built, Model, Port, load
from ._native import VERSION
from ._options import Options

__version__ = VERSION

__all__ = [
    "ArgumentError",
    "Built",
    "Model",
    "Options",
    "Port",
    "TuneError",
    "TuneWarning",
    "build",
    "compile",
    "load",
]
