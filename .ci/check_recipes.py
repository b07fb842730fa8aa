"""Prepares small models with SparseML's own recipes, from the folder that is given."""

import sys
import warnings
from pathlib import Path

import torch
import transformers

import qdq

folder, ids = Path(sys.argv[1]), torch.randint(9, (2, 4))
sizes = {"vocab_size": 9, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}

bert = transformers.BertForQuestionAnswering(transformers.BertConfig(num_hidden_layers=1, **sizes))
with warnings.catch_warnings(record=True) as caught:
    qdq.prepare(bert, ids, folder / "bert-base-12layers_prune_quant90.md")
assert any("GMPruningModifier" in str(each.message) for each in caught)
for epoch, stage in {29: (False, False), 30: (True, False), 35: (True, True)}.items():
    qdq.set_epoch(bert, epoch)
    assert {(each.is_started, each.is_frozen) for each in qdq.quantizers(bert).values()} == {stage}

llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=32, **sizes))
sites = qdq.quantizers(qdq.prepare(llama, ids, folder / "llama_recipe.yaml"))
assert "model.layers.31.mlp.up_proj.linear0.weight" in sites
assert not any("down_proj" in name for name in sites)
assert not sites["model.embed_tokens.embedding0.weight"].scheme.symmetric
