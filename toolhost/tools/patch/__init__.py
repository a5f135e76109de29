"""The tool `apply_patch`, the edit format that GPT models are trained on.

`parser` reads a patch, `hunks` applies one section of it to a text, and `tool` changes the files.
"""
