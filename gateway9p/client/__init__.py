"""The client library: everything that a front end needs, apart from drawing.

It talks to the service only through the 9P file tree, imports no front end, and never prints. A failure is raised
as an `OllieError`, whose text is fit to show. Calls block; `aio` makes them awaitable.

| To do this                                 | Use                                            |
|--------------------------------------------|------------------------------------------------|
| Read and write files of the tree           | `ninep`                                        |
| Connect, and retry after a service crash   | `connect`, which uses `launch` to start it     |
| Find or create an agent, and prompt it     | `conversation`, with `images` for attachments  |
| Address an agent, and list what exists     | `refs`                                         |
| See how jobs stand                         | `jobs`, or `job_follower` for a live list      |
| List and answer the models' questions      | `questions`                                    |
| Follow an agent's blocks and events        | `follow`, or `agent_view` for its whole state  |
| Word calls, plans and ages for display     | `formatting`                                   |
| Discover files and ctl verbs               | `help_file`                                    |
| Edit backends.conf                         | `backends_file`                                |

The commands import most of these modules at every start. That is why those modules avoid `typing`, and define
`TYPE_CHECKING` themselves. A parameter named `tree` is always an open `NinePClient`.
"""
