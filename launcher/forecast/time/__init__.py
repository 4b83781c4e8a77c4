"""How long a load takes and how fast a model runs, as assumed or as learned."""
