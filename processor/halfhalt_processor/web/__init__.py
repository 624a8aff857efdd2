"""The daemon's HTTP server: health, readiness and metrics."""

from halfhalt_processor.web.server import serving

__all__ = ["serving"]
