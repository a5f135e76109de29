"""Matches prompts to skills and tools: by meaning, with an embedding model in an actor, or else by keywords."""
