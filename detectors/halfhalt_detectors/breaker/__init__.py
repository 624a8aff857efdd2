"""The shared circuit breaker: one for each namespace and dependency, across all partitions.

Each partition's `Relay` keeps `Tallies` of outcomes, and reports them when something fails. The fleet engine's
`Breakers` weigh that evidence and decide, and the relays carry the decisions out as throttles.
"""
