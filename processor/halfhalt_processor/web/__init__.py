"""The daemon's HTTP server: health, metrics, the dashboard and Claude Code's hooks."""

from halfhalt_processor.web.server import serving

__all__ = ["serving"]
