"""Where a model's memory goes, and whether it fits, alone or beside others."""
