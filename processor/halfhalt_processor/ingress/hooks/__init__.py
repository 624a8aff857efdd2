"""A coding CLI calls a hook, with some JSON, around each prompt and call. The daemon is the emitter for those sessions.

`relay` carries the hook of a CLI that can only run commands, and `route` takes the request. `clis` has a table for each
CLI, which puts its hooks in the terms of `hook_json`. `sessions` finds the run, and `hooked_run` drives that.
"""
