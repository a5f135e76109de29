"""The chat in the terminal, which is a 9P client like any other.

Each part is given only the parts that it uses, and imports run one way, from the top of this list to the bottom:

- Wiring: `app`.
- The rows that are redrawn: `view`, `progress`, `status`.
- Input: `keys`, `input_handler`, `completion`, `file_search`, `commands`, `setup`.
- State: `outbox`, `name_lists`, `current_agent`, `tasks`, `editor`, `history`, `approval`, `question`.
- The terminal: `scrollback`, `screen`, `keyboard`.
- Text layout, with no I/O: `transcript`, `calls`, `plan`, `markdown`, `highlight`, `lines`.
"""
