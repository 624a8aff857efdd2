"""Sizes that both ends of the wire agree on, and the types through which the decoders enforce them."""

from typing import Annotated

from msgspec import Meta

MAX_MESSAGE_BYTES = 512 * 1024  # half of NATS's default max_payload, which also has to hold the headers
MAX_BATCH_EVENTS = 16_384
MAX_NAME_CHARS = 256  # ids, agent, tool and dependency names, label keys and values
MAX_LABELS = 32
MAX_PREVIEW_CHARS = 160
MAX_CAPTURE_CHARS = 16 * 1024  # of one piece of content with capture="full"
MAX_FINGERPRINT_BYTES = 4096  # without its preview
MAX_NUMBER = 2**53  # the largest that every JSON reader keeps exactly

Name = Annotated[str, Meta(max_length=MAX_NAME_CHARS)]
Labels = Annotated[dict[Name, Name], Meta(max_length=MAX_LABELS)]
Count = Annotated[int, Meta(ge=0, le=MAX_NUMBER)]
Amount = Annotated[float, Meta(ge=0, le=MAX_NUMBER)]
Instant = Annotated[float, Meta(ge=-MAX_NUMBER, le=MAX_NUMBER)]  # a clock may have any origin
