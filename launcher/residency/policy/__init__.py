"""Decides which models are loaded. Everything here is pure."""
