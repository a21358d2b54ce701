"""The comparisons with PyTorch are `slow`, and need the `peers` extra."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fit_jax.nn.bert import Pretrained, apply_layers, embed, encode
from mrlns_jax import Frames
from mrlns_jax.networks.bert import Bert, bucketed_batches, most_tokens
from mrlns_jax.transcripts import frozen_states
from sweep_jax.memory import inner_jaxprs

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


@pytest.mark.parametrize("layers", [1, 2])
def test_the_top_layers_on_the_frozen_ones_give_the_whole_bert(layers, tiny_bert):
    bert = Pretrained(tiny_bert)
    tokens = bert.tokenise(TEXTS, 9)[0]
    module = Bert(bert.sizes, bert, layers, skips_padding=True)
    found, weights = jax.jit(module.init_with_output)(jax.random.key(0), frozen_states(bert, tokens, layers))
    expected = encode(bert.sizes, bert.weights, tokens).values * tokens.mask
    np.testing.assert_allclose(found.values, expected, atol=1e-5)
    assert {len(leaf) for leaf in jax.tree.leaves(weights)} == {layers}


@pytest.mark.parametrize("spare_rows", [0, 3])
def test_packed_tokens_give_the_outputs_and_gradients_of_padded_ones(spare_rows, tiny_bert):
    bert = Pretrained(tiny_bert)
    tokens = bert.tokenise(TEXTS, 9)[0]

    def loss(weights, capacity):
        states = embed(bert.sizes, weights, tokens)
        outputs = apply_layers(bert.sizes, weights["layers"], states, skip_padding=True, capacity=capacity)
        return (outputs.values * np.arange(9 * 8).reshape(9, 8) / 72).sum(), outputs.values

    gradient = jax.jit(jax.grad(loss, has_aux=True), static_argnums=1)
    padded, packed = (gradient(bert.weights, size) for size in (None, int(tokens.lengths.sum()) + spare_rows))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), packed, padded)
    assert np.abs(padded[0]["words"]).max() > 0.1


def test_a_token_that_repeats_gets_the_sum_of_its_gradients(tiny_bert):
    bert = Pretrained(tiny_bert)
    tokens, scales = bert.tokenise(TEXTS, 9)[0], np.arange(27 * 8, dtype="f4").reshape(3, 9, 8) % 7

    @jax.jit
    @jax.grad
    def gradient(words, numbers):
        states = embed(bert.sizes, bert.weights | {"words": words}, tokens._replace(values=numbers))
        return (states.values * scales).sum()

    words, expected = bert.weights["words"], np.zeros_like(bert.weights["words"])
    apart = gradient(words[tokens.values.ravel()], np.arange(27).reshape(3, 9))  # a word for each place
    np.add.at(expected, tokens.values.ravel(), apart)
    np.testing.assert_allclose(gradient(words, tokens.values), expected, atol=1e-4)


def test_every_scatter_of_the_packed_gradient_declares_unique_indices(tiny_bert):
    """With deterministic operations, a GPU runs any other scatter serially."""
    bert = Pretrained(tiny_bert)

    def loss(weights, tokens):
        states = embed(bert.sizes, weights, tokens)
        return apply_layers(
            bert.sizes, weights["layers"], states, skip_padding=True, capacity=20
        ).values.sum()

    def scatters(jaxpr):
        for equation in jaxpr.eqns:
            if equation.primitive.name.startswith("scatter"):
                yield equation.params["unique_indices"]
            for inner in inner_jaxprs(equation):
                yield from scatters(inner)

    traced = jax.make_jaxpr(jax.grad(loss))(bert.weights, bert.tokenise(TEXTS, 9)[0])
    assert set(scatters(traced.jaxpr)) == {True}


def test_buckets_by_hand():
    lengths = np.array([9, 2, 50, 3, 8, 7])
    assert most_tokens(lengths, 2) == 7 + 50
    batches = bucketed_batches(np.arange(6), lengths, 2, seed=0)
    assert [sorted(place) for place in lengths[batches(0)].T.tolist()] == [[2, 3, 7], [8, 9, 50]]
    assert len({batches(epoch).tobytes() for epoch in range(5)}) > 1


@given(st.lists(st.integers(2, 50), min_size=2, max_size=80), st.integers(1, 20), st.integers(0, 9))
def test_bucketed_batches_visit_every_row_and_fit_their_capacity(lengths, size, seed):
    lengths, rows = np.array(lengths), np.arange(1, len(lengths))
    batches = bucketed_batches(rows, lengths, size, seed)(seed)
    assert set(batches.flat) == set(rows)
    assert batches.shape == (-(-len(rows) // size), min(size, len(rows)))
    assert lengths[batches].sum(axis=1).max() <= most_tokens(lengths[rows], batches.shape[1])


@pytest.mark.slow
def test_bert_base_agrees_with_transformers_on_a_padded_batch():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    bert = Pretrained.load("google-bert/bert-base-uncased")
    texts = ["A LOT OF SAD PARTS", "It's an unaffable, naïve film; I'd give it 7/10!", "long " * 40, ""]
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert.folder)
    theirs = tokenizer(texts, padding="max_length", truncation=True, max_length=30, return_tensors="pt")
    tokens = bert.tokenise(texts, 30)[0]
    np.testing.assert_array_equal(tokens.values, theirs["input_ids"])
    with torch.no_grad():
        expected = transformers.BertModel.from_pretrained(bert.folder).eval()(**theirs).last_hidden_state
    np.testing.assert_allclose(encode(bert.sizes, bert.weights, tokens).values, expected, atol=1e-4)
