"""Turns a policy into a sandbox: a Landlock ruleset, seccomp programs and namespaces that a call can enter.

`grants` resolves the policy into real paths, with help from `git`. `plan` decides how this kernel can enforce them.
`cache` builds the result with `landlock_rules` and `seccomp`, and reuses it while its `fs_view` is unchanged.
"""
