"""The detectors that come with halfhalt."""
