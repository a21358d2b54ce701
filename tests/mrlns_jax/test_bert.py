"""The comparisons with PyTorch are `slow`, and need the `peers` extra."""

import jax
import numpy as np
import pytest

from mrlns_jax import Frames
from mrlns_jax.networks.bert import Bert, Pretrained, encode

TEXTS = ["Ungood film.", "a  bad bad bad bad bad film", ""]


def test_tokens_by_hand(tiny_bert):
    tokens, words = Pretrained(tiny_bert).tokenise(TEXTS, 7)
    assert tokens.values.tolist() == [[2, 7, 8, 6, 10, 3, 0], [2, 9, 5, 5, 5, 5, 3], [2, 3, 0, 0, 0, 0, 0]]
    assert tokens.lengths.tolist() == [6, 7, 2]
    assert words[0].tolist() == [-1, 0, 0, 1, 1, -1, -1]


def test_padding_changes_nothing_and_fine_tuning_starts_from_the_files_weights(tiny_bert):
    bert = Pretrained(tiny_bert)
    tokens = bert.tokenise(TEXTS, 9)[0]
    padded = encode(bert.sizes, bert.weights, tokens).values
    alone = encode(bert.sizes, bert.weights, Frames(tokens.values[:1, :6], tokens.lengths[:1])).values
    np.testing.assert_allclose(padded[:1, :6], alone, atol=1e-5)
    module = Bert(bert.sizes, bert)
    np.testing.assert_allclose(
        jax.jit(module.init_with_output)(jax.random.key(0), tokens)[0].values, padded, atol=1e-5
    )


@pytest.mark.slow
def test_bert_base_agrees_with_transformers_on_a_padded_batch():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    bert = Pretrained.find("google-bert/bert-base-uncased")
    texts = ["A LOT OF SAD PARTS", "It's an unaffable, naïve film; I'd give it 7/10!", "long " * 40, ""]
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert.folder)
    theirs = tokenizer(texts, padding="max_length", truncation=True, max_length=30, return_tensors="pt")
    tokens = bert.tokenise(texts, 30)[0]
    np.testing.assert_array_equal(tokens.values, theirs["input_ids"])
    with torch.no_grad():
        expected = transformers.BertModel.from_pretrained(bert.folder).eval()(**theirs).last_hidden_state
    np.testing.assert_allclose(encode(bert.sizes, bert.weights, tokens).values, expected, atol=1e-4)
