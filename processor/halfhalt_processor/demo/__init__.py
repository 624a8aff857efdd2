"""The demo: scripted agents, each in a process of its own, in front of the real detectors."""
