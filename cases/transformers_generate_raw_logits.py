"""`generate(output_logits=True)` promises the model's logits as they were before any processing. It keeps the
tensor that it has passed to the logits processors, and many of those write to their argument: the repetition
penalty, the minimum length and the lists of suppressed tokens among them. Nothing is raised, and the
generated tokens are right. But the returned `logits` hold the penalties, and so does any probability computed
from them.

Fix: upgrade to transformers 4.40.0, whose processors return new tensors. A processor of your own should do
the same. The bug is measured in transformers 4.38.0 to 4.39.3.

Upstream: in transformers 4.39.3, `RepetitionPenaltyLogitsProcessor` writes with `scatter_` on line 339 of
transformers/generation/logits_process.py, and greedy search keeps that tensor on line 2431 of
transformers/generation/utils.py. Use `scatter` on line 339, and return its result.
"""

# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["torch==2.2.2", "numpy<2", "transformers==4.39.3", "huggingface-hub==0.20.3"]
#
# [tool.gradcase]
# format = 1
# title = "The raw logits that generate returns in transformers have been overwritten by the repetition penalty"
# report = "https://github.com/huggingface/transformers/issues/29551"
# upstream_fix = "https://github.com/huggingface/transformers/pull/29680"
# library = "transformers"
# kind = "defect"
# affects = "transformers.GenerationMixin.generate"
# source_has = ["output_logits"]
# mechanism = "aliasing"
#
# [tool.gradcase.full]
# pypi = ["transformers==4.39.3", "huggingface-hub==0.20.3"]
# fix_pypi = ["transformers==4.40.0", "huggingface-hub==0.20.3"]
# without = ["tokenizers"]
# silent = "values"
# write = { file = "transformers/generation/logits_process.py", line = 339, source = "scores.scatter_(1, input_ids, score)" }
# needs = ["torch.isin"]
# expect = [
#   { torch = "<1.10", repro = "n/a", fix = "n/a", reason = "generate in transformers 4.40 uses torch.isin, which came in torch 1.10" },
#   { repro = "bug" },
# ]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "scores.scatter_(1, prompt, repeated)" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch
from torch import nn

PROMPT = [[1, 2, 3]]
PENALTY = 2.0


def gpt2(device):
    from transformers.models.gpt2.modeling_gpt2 import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        vocab_size=8, n_positions=8, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    return GPT2LMHeadModel(config).to(device).eval()


def repro(device):
    model, prompt = gpt2(device), torch.tensor(PROMPT).to(device)

    def step():
        generated = model.generate(
            prompt,
            max_new_tokens=1,
            pad_token_id=0,
            repetition_penalty=PENALTY,
            output_logits=True,
            output_scores=True,
            return_dict_in_generate=True,
        )
        return {"logits": generated.logits[0], "scores": generated.scores[0]}

    return {"step": step}


def logits_and_scores(logits):
    is_repeated = torch.tensor([token in PROMPT[0] for token in range(8)]).to(logits.device)
    lowered = torch.min(logits * PENALTY, logits / PENALTY)
    return {"logits": logits, "scores": torch.where(is_repeated, lowered, logits)}


def reference(device):
    model, prompt = gpt2(device), torch.tensor(PROMPT).to(device)
    return {"step": lambda: logits_and_scores(model(prompt).logits[:, -1].detach())}


def penalise(scores, prompt, fixed):
    repeated = scores.gather(1, prompt)
    repeated = torch.where(repeated < 0, repeated * PENALTY, repeated / PENALTY)
    if fixed:
        scores = scores.scatter(1, prompt, repeated)
    else:
        scores.scatter_(1, prompt, repeated)
    return scores


def bigram_model(device):
    return nn.Embedding(8, 8).to(device).requires_grad_(False)


def build_minimal(device, fixed):
    model, prompt = bigram_model(device), torch.tensor(PROMPT).to(device)

    def step():
        logits = model(prompt)[:, -1]
        return {"logits": logits, "scores": penalise(logits, prompt, fixed)}

    return {"step": step}


def minimal_repro(device):
    return build_minimal(device, fixed=False)


def minimal_fix(device):
    return build_minimal(device, fixed=True)


def minimal_reference(device):
    model, prompt = bigram_model(device), torch.tensor(PROMPT).to(device)
    return {"step": lambda: logits_and_scores(model(prompt)[:, -1])}


if __name__ == "__main__":
    sides = repro, reference
    if not importlib.util.find_spec("transformers"):
        print("The full level needs transformers 4.39.3, so the minimal level runs.")
        sides = minimal_repro, minimal_reference
    results = []
    for side in sides:
        torch.manual_seed(0)
        results.append(side("cpu")["step"]()["logits"])
    found, right = results
    gap = (found - right).abs().max()
    if gap < 1e-5:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the raw logits are off by up to {gap:.2g}")
