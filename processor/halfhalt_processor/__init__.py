"""The daemon, the command line and replay."""
