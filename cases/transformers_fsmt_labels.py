"""`DataCollatorForSeq2Seq` pads labels with -100, which the loss ignores. Given a model, it then asks that model
to make the decoder's inputs from the labels. FSMT replaces -100 by the padding token for this, but does it
before it copies the labels. So the labels (6, 2, -100, -100) reach the loss as (6, 2, 1, 1). Nothing is raised,
and every padded position counts in the loss and its gradients.

Fix: collate without `model=`, and call `prepare_decoder_input_ids_from_labels` on a clone of the labels. The
bug is measured in transformers 4.22.0 to 5.27.1; the case cannot run on the releases before.

Upstream: in transformers 5.27.1, `shift_tokens_right` calls `masked_fill_` on its argument on line 254 of
`transformers/models/fsmt/modeling_fsmt.py`. Use `input_ids = input_ids.masked_fill(...)` there. No report of
this was found.
"""

# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["torch==2.7.1", "numpy", "transformers==5.27.1"]
#
# [tool.gradcase]
# format = 1
# title = "FSMT in transformers overwrites the -100 in its labels while it shifts them, so it is trained on padding"
# library = "transformers"
# kind = "defect"
# affects = "transformers.FSMTForConditionalGeneration"
# source_has = ["FSMTConfig", "prepare_decoder_input_ids_from_labels"]
# mechanism = "aliasing"
# patch = [{ file = "transformers/models/fsmt/modeling_fsmt.py", old = "input_ids.masked_fill_(", new = "input_ids = input_ids.masked_fill(" }]
#
# [tool.gradcase.full]
# pypi = ["transformers==5.27.1"]
# without = ["hf-xet", "typer"]
# silent = "values"
# write = { file = "transformers/models/fsmt/modeling_fsmt.py", line = 254, source = "input_ids.masked_fill_(input_ids == -100, pad_token_id)" }
# expect = [{ repro = "bug" }]
#
# [tool.gradcase.minimal]
# silent = "values"
# write = { source = "labels.masked_fill_(labels == IGNORED, PAD)" }
# expect = [{ repro = "bug" }]
# ///

import importlib.util

import torch
from torch import nn
from torch.nn import functional as F

PAD, END, IGNORED, VOCABULARY = 1, 2, -100, 8
SOURCES, TARGETS = [[3, 4, END], [5, 7, END]], [[4, 5, 3, END], [6, END]]
DECODER_INPUTS = [[END, 4, 5, 3], [END, 6, END, PAD]]


def training(compute_loss):
    def step():
        loss = compute_loss()
        loss.backward()
        return loss

    return {"step": step}


def loss_on_targets(logits):
    rows = [row[: len(target)] for row, target in zip(logits, TARGETS)]
    labels = torch.cat([torch.tensor(target) for target in TARGETS])
    return F.cross_entropy(torch.cat(rows), labels.to(logits.device))


def fsmt(device):
    from transformers import FSMTConfig, FSMTForConditionalGeneration
    from transformers.models.fsmt import modeling_fsmt

    # FSMT fills its causal mask in single precision, which overflows in the proof's double precision.
    modeling_fsmt.fill_with_neg_inf = lambda mask: torch.full_like(mask, torch.finfo(mask.dtype).min)
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    config = FSMTConfig(
        src_vocab_size=VOCABULARY,
        tgt_vocab_size=VOCABULARY,
        d_model=8,
        dropout=0.0,
        init_std=0.3,
        max_position_embeddings=8,
        **{f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()},
    )
    return FSMTForConditionalGeneration(config).to(device)


def with_transformers(device, fixed):
    from tokenizers import Tokenizer
    from tokenizers.models import WordLevel
    from transformers import DataCollatorForSeq2Seq, PreTrainedTokenizerFast

    model = fsmt(device)
    words = WordLevel({"<s>": 0, "<pad>": PAD, "</s>": END})
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), pad_token="<pad>")
    examples = [{"input_ids": source, "labels": target} for source, target in zip(SOURCES, TARGETS)]

    def compute_loss():
        if fixed:
            batch = DataCollatorForSeq2Seq(tokenizer)(examples)
            batch["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(batch["labels"].clone())
        else:
            batch = DataCollatorForSeq2Seq(tokenizer, model=model)(examples)
        return model(**batch.to(device)).loss

    return training(compute_loss)


def repro(device):
    return with_transformers(device, fixed=False)


def fix(device):
    return with_transformers(device, fixed=True)


def reference(device):
    model = fsmt(device)
    sources, inputs = torch.tensor(SOURCES).to(device), torch.tensor(DECODER_INPUTS).to(device)
    return training(lambda: loss_on_targets(model(sources, decoder_input_ids=inputs, use_cache=False).logits))


def shift_right(labels, fixed):
    if fixed:
        labels = labels.masked_fill(labels == IGNORED, PAD)
    else:
        labels.masked_fill_(labels == IGNORED, PAD)
    return F.pad(labels[:, :-1], [1, 0], value=END)


def bigrams(device, fixed):
    model = nn.Embedding(VOCABULARY, VOCABULARY).to(device)

    def compute_loss():
        rows = [torch.tensor(target) for target in TARGETS]
        labels = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=IGNORED).to(device)
        logits = model(shift_right(labels, fixed))
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten())

    return training(compute_loss)


def minimal_repro(device):
    return bigrams(device, fixed=False)


def minimal_fix(device):
    return bigrams(device, fixed=True)


def minimal_reference(device):
    model = nn.Embedding(VOCABULARY, VOCABULARY).to(device)
    return training(lambda: loss_on_targets(model(torch.tensor(DECODER_INPUTS).to(device))))


def first_loss(build):
    torch.manual_seed(0)
    return build("cpu")["step"]().item()


if __name__ == "__main__":
    sides = repro, reference
    if not importlib.util.find_spec("transformers"):
        print("The full level needs transformers 5.27.1. This is the minimal level.")
        sides = minimal_repro, minimal_reference
    found, right = map(first_loss, sides)
    if abs(found - right) < 1e-5:
        print(f"torch {torch.__version__}: this release does not have the bug")
    else:
        print(f"torch {torch.__version__}: reproduced: the loss is {found:.3f}, not {right:.3f}")
