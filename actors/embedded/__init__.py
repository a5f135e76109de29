"""Embedded models, which need no key and no server: they are downloaded, and run by llama.cpp in an actor.

`client` is the backend that agents use. It has the `actor` `download` a model of the `catalogue`, `convert` it if need
be, and load it into the `server`.
"""
