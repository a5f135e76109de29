"""The tools that read and change code through its tree-sitter syntax tree. The launcher preloads none of them.

The tools are `overview`, `outline`, `symbols`, `dependencies`, `query` and `rewrite`. The first four work from each
file's `facts`, which `index` caches. The last two run the model's own query, which `patterns` compiles. All parsing
happens in the forked processes of `workers`.
"""
