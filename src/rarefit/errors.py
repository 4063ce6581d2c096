"""The one error that bad input raises."""


class RarefitError(ValueError):
    """Input that cannot be used. The message says where, why, and what to do."""
