"""Sizes that both ends of the wire agree on."""

MAX_MESSAGE_BYTES = 512 * 1024  # half of NATS's default max_payload, which also has to hold the headers
MAX_NAME_CHARS = 256  # ids, agent, tool and dependency names, label keys and values
MAX_LABELS = 32
MAX_PREVIEW_CHARS = 160
MAX_CAPTURE_CHARS = 16 * 1024  # of one piece of content with capture="full"
