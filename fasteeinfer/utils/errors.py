"""The errors that bad input raises."""


class InputError(ValueError):
    """A problem, a data set or an argument is not valid. The message says where and why."""


class TooLargeError(InputError):
    """The job is past a stated limit, or would not fit in memory."""


class UnavailableError(TooLargeError):
    """A result cannot give what was asked of it. The message says what would."""


class OutOfRangeError(InputError):
    """A number in a model is outside its range, as a negative probability is."""


class ImpossibleDataError(InputError):
    """Every candidate gives the data probability zero."""


class FitError(InputError):
    """No maximum of the likelihood was found, so there is no estimate."""


class FitWarning(UserWarning):
    """A parameter is at the end of its range, is not identified, or has separate modes."""


class ConvergenceWarning(UserWarning):
    """A table was read from a sampled search whose runs do not agree, so it is not a posterior."""


class DeclinedError(TooLargeError):
    """An engine found, while planning, that it cannot take a job. Another may."""
