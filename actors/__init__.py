"""The supervisor and most of the actors that it runs, with the backends and the journal that they use."""
