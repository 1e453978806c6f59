"""Saves a small Llama with random weights and a byte-level tokenizer into a folder, and prints what
`generate` makes of each prompt: its tokens, and their text in hexadecimal.
"""

import sys

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

folder, device, count, *prompts = sys.argv[1:]
letters = sorted(pre_tokenizers.ByteLevel.alphabet())
inner = Tokenizer(models.BPE({letter: n for n, letter in enumerate(letters)}, []))
inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
inner.decoder = decoders.ByteLevel()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner)
tokenizer.save_pretrained(folder)

torch.manual_seed(0)
sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
model = LlamaForCausalLM(
    LlamaConfig(vocab_size=256, num_attention_heads=4, initializer_range=0.5, **sizes)
)
model.generation_config.repetition_penalty = 1.3
model.save_pretrained(folder)
model.to(device).eval()

for prompt in prompts:
    inputs = tokenizer(prompt, return_tensors="pt").to(device)
    made = model.generate(**inputs, max_new_tokens=int(count), do_sample=False)
    tokens = made[0, inputs.input_ids.shape[1] :]
    print("generated", tokens.tolist(), tokenizer.decode(tokens).encode().hex())
