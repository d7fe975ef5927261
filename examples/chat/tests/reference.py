"""Prints reference.json: the greedy tokens of `transformers` in f32, which `replies.rs` compares with."""

import json

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "Why is the sky blue?",
    "Write a Python function that reverses a string.",
    "Tell me a short story about a lighthouse keeper.",
    "What is 17 times 23? Explain each step.",
    "Übersetze ins Englische: Schöne Grüße aus München! 🥨",
]

tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME).float()
lines = []
for prompt in PROMPTS:
    messages = [{"role": "user", "content": prompt}]
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    tokens, cache, reply = tokenizer(text, add_special_tokens=False)["input_ids"], None, []
    for _ in range(64):
        with torch.no_grad():
            step = model(torch.tensor([tokens]), past_key_values=cache, use_cache=True)
        tokens, cache = [int(step.logits[0, -1].argmax())], step.past_key_values
        reply += tokens
    lines.append(f"  {json.dumps(prompt, ensure_ascii=False)}: {json.dumps(' '.join(map(str, reply)))}")
print("{\n" + ",\n".join(lines) + "\n}")
