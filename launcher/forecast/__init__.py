"""Pure functions from plain inputs to a model's memory, its times, and advice."""
