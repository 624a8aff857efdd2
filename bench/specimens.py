"""Lets a small model write greedily, which often ends in a loop: `python bench/specimens.py FILE`.

It needs `torch` and `transformers`, and downloads the model. `bench.repetition` scores the file that it writes.
"""
# ruff: noqa: RUF001

import argparse
import importlib
import json
import time
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TOPICS = ("the sea", "a failing deployment", "tax law", "a lost dog", "the Roman empire")
_ABOUT = (
    "Write a very long story about {}.",
    "List 100 facts about {}.",
    "Write a long poem about {}.",
    "Write a long dialogue between two people about {}.",
    "Think step by step, at great length, about {}.",
    "Make a large Markdown table about {}.",
)
_OTHERS = (
    "You are a coding agent. The test test_parse fails with KeyError. Explain each thing that you will try.",
    "You are an agent with a search tool. It found nothing. Write your Thought, Action and Observation lines.",
    "Write a Python class for a bank account with all of its unit tests.",
    "Write a long JSON document that describes a company.",
    "Write a bash script that sets up a web server.",
    "Write a SQL query that joins ten tables.",
    "Write the HTML and CSS of a shop's front page.",
    "Write a C program that parses XML.",
    "Write a Kubernetes manifest for five services.",
    "Prove that there are infinitely many twin primes.",
    "What is 48271 times 9377? Show all your work.",
    "Solve the puzzle: a farmer has a wolf, a goat and a cabbage, and must cross a river.",
    "Name all the cities of France.",
    "Give me as many synonyms of happy as you can.",
    "Write the lyrics of a pop song.",
    "Write a long apology to a customer.",
    "Write the terms of service of a website.",
    "Plan a trip of 30 days, day by day.",
    "Schreibe eine lange Geschichte über einen Bäcker.",
    "Écris une longue histoire sur un chat.",
    "Escribe un ensayo largo sobre el clima.",
    "Scrivi una lunga ricetta per la pizza.",
    "Escreva uma longa carta a um amigo.",
    "Напиши длинный рассказ о зиме.",
    "请写一个关于长城的长故事。",
    "東京について長い文章を書いてください。",
    "서울에 대한 긴 글을 써 주세요.",
    "اكتب قصة طويلة عن الصحراء.",
    "भारत के बारे में एक लंबी कहानी लिखिए।",
    "Γράψε μια μεγάλη ιστορία για την Αθήνα.",
)
PROMPTS = (*(form.format(topic) for form in _ABOUT for topic in _TOPICS), *_OTHERS)


def generate(max_tokens: int, cpu_seconds: float) -> list[dict[str, Any]]:
    """All prompts are one batch, which a reply leaves when it ends."""
    torch, transformers = map(importlib.import_module, ("torch", "transformers"))
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    chats = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    given, mask, cache = batch["input_ids"], batch["attention_mask"], None
    replies: list[list[int]] = [[] for _ in PROMPTS]
    rows = list(range(len(PROMPTS)))
    for _ in range(max_tokens):
        places = (mask.cumsum(1) - 1).clamp(min=0)[:, -given.shape[1] :]
        output = model(given, attention_mask=mask, position_ids=places, past_key_values=cache, logits_to_keep=1)
        chosen, cache = output.logits[:, -1].argmax(-1), output.past_key_values
        going = (chosen != tokenizer.eos_token_id).nonzero()[:, 0]
        if len(going) < len(rows):
            rows = [rows[index] for index in going]
            cache.batch_select_indices(going)
        given, mask = chosen[going, None], torch.nn.functional.pad(mask[going], (0, 1), value=1)
        for row, token in zip(rows, given[:, 0].tolist(), strict=True):
            replies[row].append(token)
        if not rows or time.process_time() > cpu_seconds:
            break
    return [
        {"prompt": prompt, "text": tokenizer.decode(reply), "tokens": len(reply), "ended": row not in rows}
        for row, (prompt, reply) in enumerate(zip(PROMPTS, replies, strict=True))
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=f"Write the greedy replies of {MODEL} as JSON lines.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--max-tokens", type=int, default=1500)
    parser.add_argument("--cpu-seconds", type=float, default=560)
    options = parser.parse_args()
    specimens = generate(options.max_tokens, options.cpu_seconds)
    options.file.write_text("".join(json.dumps(one) + "\n" for one in specimens))
