"""Errors that users can act on. Commands print them as one line, without a traceback."""


class NdamError(Exception):
    """The base of every error that this package raises on purpose."""


class InputError(NdamError):
    """A file or folder is missing, damaged or not what it should be."""


class ConfigError(NdamError):
    """A setting is unknown, out of range or at odds with another."""


class DataMismatchError(ConfigError):
    """A checkpoint was trained on other n-grams than the resumed run has."""


class TrainingError(NdamError):
    """Training could not produce a usable model."""


def format_error(error: NdamError | OSError) -> str:
    """One line for an error that users can act on, such as a full disk."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
