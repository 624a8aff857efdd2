"""Runs as plain state, and what commands do to it. Nothing here waits, or knows of the API above it."""
