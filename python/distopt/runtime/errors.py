"""The package's one exception."""


class Error(Exception):
    """A model, plan, optimizer or batch that cannot be used, or a step that failed."""
