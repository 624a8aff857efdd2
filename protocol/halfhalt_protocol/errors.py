"""The one error of this package."""


class ProtocolError(ValueError):
    """A message or a name breaks the protocol's rules."""
