"""A file that trtscatter writes holds no absolute path and no source text, and still leads to the source."""

import onnx
import onnx_ir as ir
import pytest

import trtscatter
from tests.support.graphs import parse
from trtscatter.ir.redaction import redact
from trtscatter.ir.source_lines import STACK_TRACE, recorded_source_line, source_line

CODE = "return table[index]  # a trade secret"


def trace(file):
    return (
        f'File "{file}", line 2, in forward\n    {CODE}\n'
        '  File "/env/site-packages/torch/nn/modules/sparse.py", line 190, in forward\n    F.embedding('
    )


def with_traces_everywhere(file, reduction):
    model = parse(
        f"""g (float[4] data, int64[3] index, float[3] updates, bool flag) => (float[4] out) {{
        summed = ScatterElements<reduction="{reduction}">(data, index, updates)  called = my.Block(summed)
        out = If(flag)<then_branch=a() => (float[4] p) {{ p = Neg(called) }},
                       else_branch=b() => (float[4] q) {{ q = Abs(called) }}> }}""",
        functions='<domain: "my", opset_import: ["": 20]> Block(x) => (y) { y = Relu(x) }',
        imports=', "my": 1',
    )
    graph, function = model.graph, model.functions[0]
    branch = graph.node[2].attribute[0].g
    for part in (*graph.node, *branch.node, *function.node, function, branch, graph, model, *graph.input):
        part.metadata_props.add(key=STACK_TRACE, value=trace(file))
        part.doc_string = f"{file}(2): forward\n/env/site-packages/torch/jit/_trace.py(9): wrapper\n"
    graph.doc_string = f"converted from {file.parent}/saved_model"
    model.metadata_props.add(key="author", value="Ada")
    return model


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src").mkdir()
    (tmp_path / "src/net.py").write_text(f"def forward(table, index):\n    {CODE}\n")
    return tmp_path / "src/net.py"


def assert_clean(data, folder):
    assert not [leak for leak in (str(folder), "/env/", "secret", "F.embedding") if leak.encode() in data]


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_fix_keeps_only_a_relative_name_and_a_line(source, tmp_path, is_rewritten):
    model = with_traces_everywhere(source, "add")
    options = {"target": "rtx" if is_rewritten else "10.7", "val_range": {"index": [0, 3]}, "verify": False}
    options["unchecked"] = not is_rewritten
    given = model.SerializeToString()
    in_memory = trtscatter.fix(model, **options).fixed_model
    trtscatter.fix(model, "out.onnx", **options)
    assert model.SerializeToString() == given
    for fixed in (in_memory, onnx.load("out.onnx")):
        assert_clean(fixed.SerializeToString(), tmp_path)
        assert {entry.key: entry.value for entry in fixed.metadata_props}["author"] == "Ada"
        found = source_line(next(node for node in ir.from_proto(fixed).graph if node.op_type == "If"))
        assert (found.file, found.line, found.code) == ("src/net.py", 2, CODE)


def test_the_callers_constants_stay_as_they_were():
    model = parse("""g (float[4] data, float[2] new) => (float[4] out) {
        index = Constant<value_ints=[1, 1]>()  two = Constant<value=float[1]{2}>()  doubled = Mul(new, two)
        out = ScatterElements<reduction="add">(data, index, doubled) }""")
    given = model.SerializeToString()
    assert trtscatter.fix(model, target="rtx").rewrites
    assert model.SerializeToString() == given


def test_a_saved_repro_holds_no_more_than_a_fixed_model(source, tmp_path):
    original, wrong = (with_traces_everywhere(source, reduction) for reduction in ("add", "max"))
    trtscatter.validate(original, fixed=wrong, build=False, save_repro="bug")
    for name in ("model.onnx", "fixed.onnx"):
        assert_clean((tmp_path / "bug" / name).read_bytes(), tmp_path)
        found = source_line(ir.load(tmp_path / "bug" / name).graph[-1])
        assert (found.file, found.line) == ("src/net.py", 2)


def test_the_engine_holds_no_more_than_the_model(source, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    model = with_traces_everywhere(source, "add")
    report = trtscatter.convert(model, "out.engine", target="rtx", save_onnx="out.onnx", verify=False)
    assert report.ok and len(report.written) == 2
    for path in report.written:
        assert_clean(path.read_bytes(), tmp_path)


def test_a_finding_does_without_the_code_when_the_source_is_gone(source):
    model = with_traces_everywhere(source, "add")
    redact(model)
    source.unlink()
    (finding,) = trtscatter.check(model, target="rtx", build=False, select="TS101").findings
    assert (finding.source.file, finding.source.line, finding.source.code) == ("src/net.py", 2, "")


@pytest.mark.parametrize("name", ["../outside.py", "src/../../outside.py", "notes.txt", "{}/outside.py"])
def test_a_model_cannot_make_a_report_quote_other_files(tmp_path, monkeypatch, name):
    (tmp_path / "project/src").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    for path in ("outside.py", "project/notes.txt"):
        (tmp_path / path).write_text("private")
    node = ir.node("Relu", [], metadata_props={STACK_TRACE: f'File "{name.format(tmp_path)}", line 1'})
    assert recorded_source_line(node).code == ""


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("trained on /usr/src/cfg/coco.yaml for a week", "trained on coco.yaml for a week"),
        ("converted from /home/ada/saved_model", "converted from saved_model"),
        ('{"source": "/srv9/my work/net.py:12"}', '{"source": "net.py:12"}'),
        (r'{"data": "C:\\work\\set.yaml"}', '{"data": "set.yaml"}'),
        ('File "C:\\my work\\net.py", line 5, in forward\n    x = y', 'File "net.py", line 5'),
        ("/venv/lib/site-packages/pyg/utils.py(7): scatter\n", 'File "pyg/utils.py", line 7'),
        (
            '  File "/a/net.py", line 5\n    def f(x):\n        x + 1\n    ~~~ <--- HERE',
            'File "net.py", line 5',
        ),
        ("converted from /ceph9/ada/saved_model", "converted from saved_model"),
        ("was /encoder/layer.0/Gather_1_output_0", None),
        ("see https://example.org/home/licence.txt and a/b.py", None),
        ('{"node": "/data/Relu", "route": "/v1/predict", "unit": "m/s"}', None),
    ],
)
def test_paths_are_told_from_other_text(text, kept):
    model = parse("g (float[1] x) => (float[1] y) { y = Relu(x) }")
    model.graph.node[0].name, model.doc_string = "/data/Relu", text
    redact(model)
    assert model.doc_string == (kept or text)
