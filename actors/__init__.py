"""The supervisor and most of the actors that it runs, with the backends and the journal that they use.

`supervisor` starts the actors: `catalog`, `session`, `agent`, `models`, `embedded`, and `skills`, whose role is called
`embedding`. The gateway is in `gateway9p`, and the tool host and its links are in `toolhost`.

The other modules are libraries for those actors, such as an agent's `journal` and the `backends` that run models.
"""
