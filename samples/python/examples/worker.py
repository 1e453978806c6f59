"""A model worker for `tensor-relay serve`: streams the text that a transformers model generates."""

import argparse
import gc
from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tensor_relay

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a folder, or a name on the Hugging Face Hub")
parser.add_argument("--listen", default="127.0.0.1:7700", metavar="HOST:PORT")
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
arguments = parser.parse_args()

tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
model: Any = AutoModelForCausalLM.from_pretrained(arguments.model)
model.to(arguments.device)
ends = torch.tensor(model.generation_config.eos_token_id or [], device=model.device)
server = tensor_relay.Server(arguments.listen, device="cpu")


@server.route("generate", max_calls=8)
def generate(request: tensor_relay.Message, call: tensor_relay.Call) -> Iterator[dict[str, object]]:
    ids = tokenizer(request["prompt"], return_tensors="pt").input_ids.to(model.device)
    start, cache, sent = ids.shape[1], None, ""
    for left in reversed(range(request["tokens"])):
        # A token at a time, so that it runs at the client's pace, and stops when that leaves.
        step = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            past_key_values=cache,
            max_new_tokens=1,
            do_sample=False,
            return_dict_in_generate=True,
        )
        ids, cache = step.sequences, step.past_key_values
        last = left == 0 or bool(torch.isin(ids[0, -1], ends))
        text = tokenizer.decode(ids[0, start:], skip_special_tokens=True)
        # A character may take several tokens.
        text = text if last else text.rstrip("\ufffd")
        yield {"text": text[len(sent) :], "token": int(ids[0, -1])}
        sent = max(sent, text, key=len)
        if last:
            return


# A full collection would walk all of PyTorch's objects, and hold up a hang-up for 100 ms.
gc.freeze()
server.run(on_bound=lambda: print(f"listening on {server.host}:{server.port}", flush=True))
