"""The configuration files that users write, with a module for each. They are parsed here and nowhere else.

`files` finds and reads them, and `ini` and `yaml_nodes` are the parsers that they share. Every error is a ConfigError
that names the file, the line and the remedy.
"""
