"""The messages for a budget that cannot measure what it is meant to limit."""

import json

KINDS = ("no_price", "no_tokens", "no_steps", "no_baseline", "no_session")
"""The kinds of the findings that report this."""

FIX_FOR_TOKENS = (
    "Pass input_tokens and output_tokens, or cost, to step.record(); for a streamed reply, ask the provider for usage. "
    "For a coding CLI's hooks, print the settings again with `halfhalt hooks --relay`."
)


def fix_for_price(model: str | None) -> str:
    if not model:
        return 'Name the model, as in run.step(model="gpt-5"), or pass cost to step.record().'
    return (
        "Give its dollars per million tokens in the policy: "
        f"[prices] {json.dumps(model, ensure_ascii=False)} = {{ input = 1.0, output = 4.0 }}"
    )
