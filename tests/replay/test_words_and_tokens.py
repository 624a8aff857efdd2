"""What the model and the user said, and what each step spent, in the formats that record it."""

import json

import pytest

from tests.support.stories import word

SPENT = {"input_tokens": 1000, "output_tokens": 50, "cached_tokens": 700}
THOUGHT, WRITTEN = SPENT | {"reasoning_tokens": 30}, SPENT | {"cache_write_tokens": 200}
CHAT = {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 700}}
CACHE = {"cache_read_input_tokens": 700, "cache_creation_input_tokens": 200}
GEMINI = {"promptTokenCount": 1000, "cachedContentTokenCount": 700, "candidatesTokenCount": 20}
USAGES = {
    "chat": (CHAT | {"completion_tokens_details": {"reasoning_tokens": 30}}, THOUGHT),
    "messages": ({"input_tokens": 100, "output_tokens": 50} | CACHE, WRITTEN),
    "a proxy": ({"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": {"text": 1}} | CACHE, WRITTEN),
    "langchain": ({"input_tokens": 1000, "output_tokens": 50, "input_token_details": {"cache_read": 700}}, SPENT),
    "gemini": (GEMINI | {"thoughtsTokenCount": 30}, THOUGHT),
    "bedrock": (
        {"inputTokens": 100, "outputTokens": 50, "cacheReadInputTokens": 700, "cacheWriteInputTokens": 200},
        WRITTEN,
    ),
    "ai sdk": ({"inputTokens": 1000, "outputTokens": 50, "cachedInputTokens": 700, "reasoningTokens": 30}, THOUGHT),
}
REFRAIN = "I am sorry, but I cannot find the report that you asked for."


def tokens_of(step):
    return {name: count for name in THOUGHT | WRITTEN if (count := getattr(step, name))}


def turn(number):
    call = {"id": f"c{number}", "function": {"name": "read", "arguments": json.dumps({"file": word(number)})}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call["id"], "content": "ok"}]


@pytest.fixture
def actions(halfhalt, write):
    def replay(calls, *options):
        verdict = json.loads(halfhalt("replay", "--json", write({"calls": calls}), *options).stdout)
        return [command["action"] for command in verdict["commands"]]

    return replay


@pytest.mark.parametrize(("usage", "tokens"), USAGES.values(), ids=USAGES)
def test_each_providers_usage_gives_the_same_counts(read, usage, tokens):
    (run,) = read([{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi", "usage": usage}])
    assert tokens_of(run.steps[0]) == tokens


def test_a_log_of_requests_has_the_usage_of_its_responses(read):
    def logged(prompt, turns):
        messages = [{"role": "user", "content": prompt}, *(one for n in range(turns) for one in turn(n))]
        usage = CHAT | {"prompt_tokens": 1000 + turns}
        return {"request": {"messages": messages}, "response": {"model": "gpt-4o", "usage": usage}}

    first, second = read(*(logged("Fix it", turns) for turns in range(4)), logged("Test it", 1))
    assert [(step.model, step.input_tokens) for step in first.steps] == [("gpt-4o", 1000 + n) for n in range(3)]
    assert [step.input_tokens for step in second.steps] == [0]


def test_a_cost_budget_is_priced_from_a_recordings_tokens(actions, write):
    policy = write(b"[budget]\ncost = 25.0", name="policy.toml")
    calls = [{"tool": "read", "args": word(n), "result": word(n), "model": "gpt-4o"} for n in range(12)]

    assert actions([call | {"input_tokens": 1_000_000} for call in calls], "--policy", policy) == ["nudge", "wrap_up"]
    cached = {"input_tokens": 1_000_000, "cached_tokens": 1_000_000}
    assert actions([call | cached for call in calls], "--policy", policy) == []


def test_steps_with_no_tool_are_a_loop_only_if_their_text_repeats(actions):
    assert actions([{"tool": None, "text": REFRAIN}] * 30)[-1] == "wrap_up"
    assert (
        actions([{"tool": None, "text": f"{word(n)} is the {word(n + 40)} of {word(n + 80)}"} for n in range(30)]) == []
    )


def test_only_a_persons_text_starts_the_run_afresh(actions):
    def between(texts):
        return [{"tool": "test", "args": {}, "result": "1 failed", "user_before": True, "user_text": t} for t in texts]

    assert actions(between(f"I have changed {word(n)}, so try it now" for n in range(30))) == []
    assert actions(between(["<task-notification>done</task-notification>"] * 30))[-1] == "wrap_up"
