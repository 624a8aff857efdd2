"""Lets a small model write greedily, which often ends in a loop: `python bench/specimens.py FILE`.

It needs `torch` and `transformers`, and downloads the model. `bench.repetition` scores the file that it writes.
"""
# ruff: noqa: RUF001

import argparse
import importlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SAVE_EVERY = 50  # tokens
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


def generate(max_tokens: int) -> Iterator[list[dict[str, Any]]]:
    """The replies so far, now and then. All prompts are one batch, which a reply leaves when it ends.

    A longer prompt is fed a token at a time while the others already reply. Padding would make attention much slower.
    """
    torch, transformers = map(importlib.import_module, ("torch", "transformers"))
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    chats = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=True)["input_ids"]
    starts, rows, cache, fed = list(map(len, texts)), list(range(len(PROMPTS))), None, 0
    for length in range(min(starts), max_tokens + 1):
        given = torch.tensor([texts[row][fed:length] for row in rows])
        output = model(given, past_key_values=cache, logits_to_keep=1)
        cache, fed = output.past_key_values, length
        for row, token in zip(rows, output.logits[:, -1].argmax(-1).tolist(), strict=True):
            texts[row] += [token] * (length >= starts[row])
        going = [n for n, row in enumerate(rows) if texts[row][-1] != tokenizer.eos_token_id]
        if len(going) < len(rows):
            rows = [rows[n] for n in going]
            cache.batch_select_indices(torch.tensor(going, dtype=torch.long))
        if not rows or length == max_tokens or length % _SAVE_EVERY == 0:
            replies = [text[start:] for text, start in zip(texts, starts, strict=True)]
            yield [
                {
                    "prompt": prompt,
                    "text": tokenizer.decode(reply, skip_special_tokens=True),
                    "tokens": len(reply),
                    "ended": row not in rows,
                }
                for row, (prompt, reply) in enumerate(zip(PROMPTS, replies, strict=True))
            ]
        if not rows:
            return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=f"Write the greedy replies of {MODEL} as JSON lines.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--max-tokens", type=int, default=1500, help="of a prompt and its reply together")
    options = parser.parse_args()
    for specimens in generate(options.max_tokens):  # so a run that is stopped leaves its work
        options.file.write_text("".join(json.dumps(one) + "\n" for one in specimens))
