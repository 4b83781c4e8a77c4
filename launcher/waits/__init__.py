"""Pure functions over the requests that were measured: their waits, causes and replay."""
