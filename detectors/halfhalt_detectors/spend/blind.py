"""What to tell people whose budget cannot count."""

import json

FIX_FOR_TOKENS = (
    "Pass input_tokens and output_tokens, or cost, to step.record(); for a streamed reply, ask the provider for usage."
)


def fix_for_price(model: str | None) -> str:
    if not model:
        return 'Name the model, as in run.step(model="gpt-5"), or pass cost to step.record().'
    return (
        "Give its dollars per million tokens in the policy: "
        f"[prices] {json.dumps(model, ensure_ascii=False)} = {{ input = 1.0, output = 4.0 }}"
    )
