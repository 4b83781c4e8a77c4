"""What was measured: recording it, explaining it and learning from it."""
