"""The list of jobs in a terminal: the table of `ollie jobs`, and the live list of `ollie jobs --watch`.

table       Lays out the jobs. It is quick to import, and the plain command needs nothing else from here.
app         Runs the live list: follows the service, and binds the keys.
view        What is on the screen: the jobs and the selection, or a page on top of them.
actions     What the keys do to a job: open its chat, answer it, and show, merge or drop its work.
"""
