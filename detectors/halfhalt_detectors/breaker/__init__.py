"""The shared circuit breaker: one for each namespace and dependency, across all partitions.

In each partition, a `Relay` counts the outcomes of calls in `Tallies`, and reports them when something fails. In the
fleet engine, `Breakers` adds up the reports and decides when to open and close. The relays then send those decisions to
agents as throttles.
"""
