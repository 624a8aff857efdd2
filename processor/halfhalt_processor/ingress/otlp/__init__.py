"""The daemon takes OpenTelemetry traces, and publishes the runs in them. They come late, so they are only observed.

`route` takes the request and `decoding` finds its spans. `traces` holds them within a bound, `open_trace` decides which
steps are complete, and `traced_run` turns those into events, which `sender` publishes. `services` logs what a
service's spans lack.
"""
