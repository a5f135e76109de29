"""What every part of Ollie shares: bus messages, configuration formats, paths and text helpers.

`bus` and `wire` carry the requests that `messages` defines. `config` parses the files that users write, and `system`
wraps the operating system. This package imports none of the others.
"""

__version__ = "0.1.0"
