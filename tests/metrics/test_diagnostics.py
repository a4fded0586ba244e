import pytest

from scp_jax.metrics.diagnostics import concept_diagnostics, edge_diagnostics


def test_diagnostics_equal_counts_made_by_hand():
    diagnostics = concept_diagnostics(
        named=[["dog", "ball", "red"], ["girl"]],
        references=[["A dog runs.", "The dog has a ball"], ["a red dog"]],
        concepts=["dog", "ball", "red", "girl", "runs"],
    )
    assert diagnostics == pytest.approx(
        {"distinct_concepts": 2, "concept_precision": 2 / 4, "concept_recall": 2 / 5}
    )


def test_an_edge_is_right_in_its_order_and_at_most_three_words_apart():
    wrong = [("ball", "dog"), ("dog", "ball"), ("runs", "dog"), ("red", "dog")]
    diagnostics = edge_diagnostics(
        edges=[[("dog", "runs"), *wrong, ("red", "ball")], [("dog", "runs")]],
        references=[["A dog runs.", "The dog has a red ball"], ["a red dog"]],
        concepts=["dog", "ball", "red", "runs"],
    )
    assert diagnostics == pytest.approx({"edge_precision": 1 / 6, "edge_recall": 2 / 4})
