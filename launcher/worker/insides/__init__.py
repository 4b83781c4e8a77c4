"""Everything that depends on the engine's insides, and so on its exact version."""
