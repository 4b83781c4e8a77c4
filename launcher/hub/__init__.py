"""Models that are not on this machine yet. Only this package touches the network."""
