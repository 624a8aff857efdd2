"""Claude Code posts a hook, a JSON request, around each prompt and call. The daemon is the emitter for those sessions.

`route` takes the request, `hook_json` reads it, `sessions` finds its run, and `hooked_run` drives that.
"""
