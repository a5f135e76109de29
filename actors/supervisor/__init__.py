"""The supervisor: it starts and restarts actors, routes their messages, and publishes events.

All that it knows of particular kinds of actor is the table in `roles`.
"""
