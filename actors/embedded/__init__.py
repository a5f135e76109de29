"""A model that needs no key and no server: llama.cpp, in an actor of its own."""
