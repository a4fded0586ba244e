import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from scp_jax.batches.types import ImageBatch
from scp_jax.models.graph import MlpGraphLayer, as_relations, lexicon_graph, predicted_graph
from scp_jax.models.interface import ConceptEdits
from scp_jax.models.naming import name_nodes
from scp_jax.text.language import Language
from scp_jax.text.lexicon import LEFT, NO_EDGE, RIGHT, SELF
from scp_jax.text.vocabulary import SPECIAL_TOKENS
from tests.support import paper
from tests.support.tiny import randomised, tiny

LOGITS = np.array([[[5.0, 4, 0, 0], [0, 1, 0, 0], [0, 0, 3, 2]]])


def test_device_graph_joins_what_the_lexicon_pairs():
    language = tiny().language
    names = np.random.default_rng(0).integers(len(language.concepts), size=(20, 8))
    built = np.asarray(as_relations(lexicon_graph(names, language, None)))
    for row, relations in zip(names, built, strict=True):
        words = [language.concepts[name] for name in row]
        assert_array_equal(relations, paper.graph(words, language.lexicon))
    assert {LEFT, RIGHT} <= set(built.flat)


def test_a_predicted_graph_joins_each_images_own_edges():
    language = Language((*SPECIAL_TOKENS, "red", "dog", "ball"), ("ball", "dog", "red"), ())
    red_dog, red_ball = 4 << 16 | 5, 4 << 16 | 6
    images = ImageBatch(None, None, None, edges=np.array([[red_dog, 0], [0, red_ball]], "u4"))
    built = predicted_graph(np.array([[2, 1, 0]] * 2), language, images)
    assert np.argwhere(built == RIGHT).tolist() == [[0, 0, 1], [1, 0, 2]]
    assert np.argwhere(built == LEFT).tolist() == [[0, 1, 0], [1, 2, 0]]
    assert np.count_nonzero(built != NO_EDGE) == 4


def test_a_removed_concept_gives_way_to_the_next_best():
    edits = ConceptEdits(np.array([[-1]]), np.array([[True, False, False, False]]))
    assert name_nodes(LOGITS, edits).tolist() == [[1, 1, 2]]


def test_an_added_concept_replaces_the_least_sure_name():
    edits = ConceptEdits(np.array([[3]]), np.zeros((1, 4), bool))
    assert name_nodes(LOGITS, edits).tolist() == [[0, 3, 2]]


@pytest.mark.parametrize("concepts", [9, 4])
def test_distinct_names_are_the_best_free_pairs_in_turn(concepts):
    logits = np.random.default_rng(0).normal(size=(20, 6, concepts)).astype(np.float32)
    for own, names in zip(logits, np.asarray(name_nodes(logits, distinct=True)), strict=True):
        expected = {}
        for node, concept in sorted(np.ndindex(own.shape), key=lambda pair: -own[pair]):
            if node not in expected and concept not in expected.values():
                expected[node] = concept
        assert {node: names[node] for node in expected} == expected
        assert len(set(names)) == min(6, concepts)


def graphs(kind, images):
    t = tiny({"model.graph": kind})
    return jax.device_get(jax.jit(t.policy.encode)(images))


def test_without_a_graph_the_decoder_reads_the_queries_themselves():
    t, memory = tiny({"model.graph": "none"}), graphs("none", tiny().images(1))
    nodes, _ = paper.Network(t.config).concept_queries(
        t.params["concept_queries"], memory.states[0]
    )
    assert_allclose(memory.graph.states[0], nodes, atol=1e-4)
    assert_array_equal(memory.graph.relations[0] != NO_EDGE, np.eye(6))
    assert not [name for name in t.params if name.startswith("graph")]


def test_the_complete_graph_orders_pairs_by_index():
    expected = [[SELF if i == j else RIGHT if i < j else LEFT for j in range(6)] for i in range(6)]
    assert graphs("complete", tiny().images(1)).graph.relations[0].tolist() == expected


def test_a_random_graph_is_its_images_own_whatever_the_batch_and_padding():
    images = tiny().images(40)
    images.mask[:, -1] = False
    joined = graphs("random", images).graph.relations != NO_EDGE
    assert_array_equal(joined, joined.mT)
    assert len(np.unique(joined, axis=0)) > 35
    assert joined[:, *np.triu_indices(6, 1)].mean() == pytest.approx(0.5, abs=0.06)
    images.features[:, -1] = 1
    again = graphs("random", jax.tree.map(lambda rows: rows[::-1], images))
    assert_array_equal(again.graph.relations[::-1] != NO_EDGE, joined)


def test_the_mlp_weighs_each_pair_by_a_network_on_both_nodes():
    nodes, relations = np.random.default_rng(0).normal(size=(1, 5, 8)), np.full((1, 5, 5), LEFT)
    layer = MlpGraphLayer()
    params = randomised(jax.eval_shape(layer.init, jax.random.key(0), nodes, relations))
    target, source, score = (params["params"][name] for name in ("target", "source", "score"))
    kernel = np.vstack([target["kernel"], source["kernel"]])
    pairs = np.array([[[*a, *b] for b in nodes[0]] for a in nodes[0]])
    expected = np.exp(np.maximum(pairs @ kernel + target["bias"], 0) @ score["kernel"][:, 0])
    weights = jax.jit(layer.apply)(params, nodes, relations)[1][0]
    assert_allclose(weights, expected / expected.sum(axis=1, keepdims=True), atol=1e-5)
