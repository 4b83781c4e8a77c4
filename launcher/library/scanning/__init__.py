"""Finds the model files under a set of roots, and describes them."""
