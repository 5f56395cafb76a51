"""Count the models on which `check --target rtx --no-build` and TensorRT-RTX's real builder disagree.

    python -m benchmarks.judge_agreement

It takes all of ONNX's node tests, and the corpus that TRTSCATTER_CASES names, whose files hold RTX's verdict.
"""

from tests.support.agreement import FAMILIES, disagreement, disagreement_on, foreseen_refusal, node_tests
from tests.support.cases import CORPUS, Case


def on_corpus(case: Case) -> str | None:
    return disagreement(
        foreseen_refusal(case.model, **case.shape_options), case.facts.get("tensorrt_rtx_error")
    )


def report(title: str, verdicts: dict[str, str | None]) -> None:
    differing = {name: verdict for name, verdict in verdicts.items() if verdict}
    print(f"{title}: {len(differing)} disagreements on {len(verdicts)} models")
    for name, verdict in differing.items():
        print(f"  {name}: {verdict}")


def main() -> None:
    report("ONNX's node tests", {case.name: disagreement_on(case) for case in node_tests(FAMILIES)})
    report(
        "The corpus", {p.parent.name: on_corpus(Case(p.parent)) for p in sorted(CORPUS.glob("*/case.json"))}
    )


if __name__ == "__main__":
    main()
