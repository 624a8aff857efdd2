"""A proxy between agents and their models, which is the emitter for those agents. See docs/gateway.md.

`server` listens, `relay` carries one request to its `upstream` and the reply back, `history` and `replies` read the
two, `conversations` finds the `conversation` that a request carries on, and `exchange` is that request as a step.
`apis` has what the three providers' APIs do not share. `launch` and `child` run the command of `halfhalt run`.
"""
