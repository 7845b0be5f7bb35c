"""Errors whose message is written for the user: each names the cause and the remedy."""


class SwanpathError(Exception):
    """Something the user can act on. Trying again unchanged will not help."""


class InvalidInput(SwanpathError):
    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.message = message
        self.field = field


class NotFound(SwanpathError):
    pass


class Conflict(SwanpathError):
    """The request is valid, but not in the present state."""


class TooBusy(SwanpathError):
    """Unlike the others, it passes: the same request will do later."""


class UnreadableModel(SwanpathError):
    pass


class BadSetup(SwanpathError):
    """The settings or the database do not allow the program to start."""
