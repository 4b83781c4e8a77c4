"""What a GGUF file is: its header, its kind, and the engine's options for it."""
