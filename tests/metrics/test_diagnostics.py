import pytest

from scp_jax.metrics.diagnostics import concept_diagnostics


def test_diagnostics_equal_counts_made_by_hand():
    diagnostics = concept_diagnostics(
        named=[["dog", "ball", "red"], ["girl"]],
        references=[["A dog runs.", "The dog has a ball"], ["a red dog"]],
        concepts=["dog", "ball", "red", "girl", "runs"],
    )
    assert diagnostics == pytest.approx(
        {"distinct_concepts": 2, "concept_precision": 2 / 4, "concept_recall": 2 / 5}
    )
