"""Fleet detectors, which judge by what many runs have done. `sides.py` says what one is."""
