"""Holds each tool call to its limits on memory, processes and temporary files.

The `watchdog` does that on every machine, from what `process_tree` and `tmp_usage` measure. `kernel` and `cgroup` add
what the kernel can enforce by itself. All of them run in the launcher or its forks, so they import little.
`delegation` runs in the tool host, and prepares a cgroup for tools if the service was given one.
"""
