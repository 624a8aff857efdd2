"""Replay: recorded runs go through the same fingerprints and engine as live ones.

`source` reads JSON from files, `formats` makes a `Run` of it, `events` makes sealed events of that, and `player`
feeds those to the engine and returns a `Verdict`. An export already has its events; `judge` takes either kind.
"""
