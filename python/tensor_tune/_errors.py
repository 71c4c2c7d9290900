"""What the package raises and warns of."""


class TuneError(RuntimeError):
    """The work failed. The message is the one that the command line gives."""


class ArgumentError(TuneError, ValueError):
    """An option makes no sense, or an array is not one that the model takes."""


class TuneWarning(UserWarning):
    """The work went on, but perhaps not as was meant."""
