"""Writes a tiny chat model with random weights, and chats to train it on."""

import json

from tokenizers import pre_tokenizers
from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>", "<|im_start|>", "<|im_end|>"]
tokenizer = Qwen2Tokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=[])
tokenizer.add_special_tokens({"additional_special_tokens": tokens[-2:]})
tokenizer.save_pretrained("model")
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
Qwen2ForCausalLM(Qwen2Config(vocab_size=len(tokens), num_hidden_layers=1, **sizes)).save_pretrained("model")

with open("chats.jsonl", "w") as chats:
    for number in range(32):
        messages = [{"role": "user", "content": f"{number} squared"}, {"role": "assistant", "content": f"{number**2}"}]
        print(json.dumps({"messages": messages}), file=chats)
