"""A seeded sample of what `benchmarks/judge_agreement.py` runs whole."""

import random

from tests.support.agreement import FAMILIES, disagreement_on, node_tests

# These take seconds to make their expected values.
SLOW = ("attention", "pool", "resize", "dft", "conv", "image", "softmaxcross", "negativelog", "stft")


def test_the_judge_agrees_with_rtx_on_a_sample_of_onnx_tests():
    draw = random.Random(0)
    families = draw.sample([name for name in FAMILIES if not any(part in name for part in SLOW)], 40)
    # Other tests load further families into ONNX's list.
    stems = tuple(f"test{family.replace('_', '')}" for family in families)
    cases = [case for case in node_tests(families) if case.name.replace("_", "").startswith(stems)]
    sample = draw.sample(sorted(cases, key=lambda case: case.name), 80)
    assert {case.name: found for case in sample if (found := disagreement_on(case))} == {}
