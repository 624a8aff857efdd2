"""`halfhalt serve`."""

from typing import Any

import click

from halfhalt._transports.access import Access
from halfhalt_processor.cli.options import DURATION, SIZE, connection_options, option
from halfhalt_processor.cli.service import ServiceOptions, run_command, run_service, service_options
from halfhalt_processor.daemon import Retention, Settings


@click.command(epilog="Example: halfhalt serve -s nats://nats.internal:4222 --policy halfhalt.toml --observe")
@service_options
@connection_options
@option("--retention", type=DURATION, help="How long events are kept; 7d for a new stream.")
@option("--max-bytes", type=SIZE, help="The cap on events, past which the oldest go; 256MiB for a new stream.")
@option("--audit-retention", type=DURATION, help="How long audit records are kept; 30d for a new stream.")
@option("--audit-max-bytes", type=SIZE, help="The cap on audit records; 64MiB for a new stream.")
@option("--replicas", type=click.IntRange(1, 5), help="Copies of each stream; use 3 on a cluster.")
@option("--update-streams", is_flag=True, help="Apply the five options above to streams that already exist.")
@option(
    "--lease",
    type=DURATION,
    default="5s",
    show_default=True,
    help="How long a processor may be silent before others take over.",
)
@option(
    "--tick",
    type=DURATION,
    default="1s",
    show_default=True,
    help="How often detectors check the time, and commands are resent.",
)
@option(
    "--snapshot-every",
    type=DURATION,
    default="10s",
    show_default=True,
    help="How often each partition's state is saved.",
)
def serve(access: Access, service: ServiceOptions, **given: Any) -> None:
    """Run the daemon on your NATS. Start several, and they share the work."""
    try:
        settings = Settings(
            access=access,
            events=Retention(given["retention"], given["max_bytes"]),
            audit=Retention(given["audit_retention"], given["audit_max_bytes"]),
            **{
                name: given[name]
                for name in ("timeout", "replicas", "update_streams", "lease", "tick", "snapshot_every")
            },
        )
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    run_command(run_service(settings, service))
