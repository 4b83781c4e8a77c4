"""Runs the Go templates of Ollama's models, so that their prompts are those that Ollama makes."""
