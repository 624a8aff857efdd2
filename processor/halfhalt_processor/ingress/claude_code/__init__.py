"""Claude Code posts its hooks to the daemon, which is the emitter for those sessions.

`route` takes the requests, `sessions` finds the execution that a hook belongs to, and a `Follower` drives it.
"""
