"""Forecasts from live readings and dry runs, and the plans that loads follow."""
