"""The driver of the comparisons with peers."""


class BenchError(Exception):
    """A failure whose message is all that the user needs."""
