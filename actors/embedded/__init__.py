"""Embedded models, which need no key and no server: they are downloaded, and run by llama.cpp in an actor."""
