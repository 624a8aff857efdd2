"""One module for each framework, each with an `attach`. Importing this package loads none of them."""

from halfhalt.adapters._attachment import Attachment

__all__ = ["Attachment"]
