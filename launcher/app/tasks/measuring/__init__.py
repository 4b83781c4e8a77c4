"""Measures this machine with generated models, for `calibrate` and `doctor --check` alike."""
