"""Starts the worker processes and carries out what the policy decides."""
