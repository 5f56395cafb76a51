"""No GPU is needed but for the last tests: onnxruntime stands behind the runner interface."""

import numpy as np
import onnx_ir as ir
import pytest

import trtscatter
from tests.support.engines import RTX_HEADER, STANDARD_HEADER, as_if_with_gpu, runner_of
from tests.support.faults import ADD, FAULTS, LINE, ROWS, model, scatter
from tests.support.judges import run_onnxruntime
from trtscatter.emit.builder import rewritten_copy
from trtscatter.passes.half_precision import half_matrix_product
from trtscatter.profiles.profile import Profile, ShapeRange
from trtscatter.runtime.engine import EngineRunner
from trtscatter.runtime.engine_file import EngineError, load_failure, read_engine_file, run_failure
from trtscatter.runtime.machine import Gpu, Machine, this_machine
from trtscatter.runtime.session import numpy_type
from trtscatter.target import parse_target

trt = pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx has no wheel for this platform")
OBSTACLE = this_machine().obstacle(parse_target(None))
with_gpu = pytest.mark.skipif(OBSTACLE is not None, reason=OBSTACLE or "")
without_gpu = pytest.mark.skipif(this_machine().missing_gpu is None, reason="this machine has a GPU")

SHAPES = {"min_shapes": {"index": [1]}, "opt_shapes": {"index": [9]}, "max_shapes": {"index": [99]}}
T4 = Machine(driver=(13, 0), gpu=Gpu("T4", 75))
FIRST_WINS = FAULTS["the first write wins"]
REPEATS = {"data": np.zeros(12, "f"), "index": np.array([3, 3]), "updates": np.array([1, 2], "f")}


@pytest.fixture
def engine(tmp_path):
    (tmp_path / "a.engine").write_bytes(RTX_HEADER)
    return tmp_path / "a.engine"


def validated(proto, runner, engine, **options):
    fixed = trtscatter.fix(proto, target="rtx", verify=False, harden=options.get("harden")).fixed_model
    with as_if_with_gpu(runner):
        return trtscatter.validate(proto, fixed=fixed, engine=engine, target="rtx", **options)


def findings(report, code):
    return [finding for finding in report.findings if finding.code == code]


def test_a_right_engine_passes_across_its_own_profile(engine):
    report = validated(model(LINE, ADD), runner_of(model(LINE, ADD), **SHAPES), engine)
    assert (report.exit_code, report.stage("engine").status) == (0, "passed")
    assert "min, opt, max shapes" in report.stage("engine").reason
    assert "CPUExecutionProvider" in report.stage("engine").reason


@pytest.mark.parametrize("name", ["a lost duplicate", "an unwrapped negative", "updates lost beyond 1,024"])
def test_a_wrong_engine_fails_and_the_node_is_named(name, engine):
    fault = FAULTS[name]
    report = validated(fault.right, runner_of(fault.wrong, **fault.options), engine)
    assert (report.exit_code, report.stage("engine").status) == (1, "failed")
    assert [finding.node for finding in findings(report, "TS504")] == ["node_out"]


def test_an_engine_from_convert_needs_only_the_original(engine):
    with as_if_with_gpu(runner_of(model(LINE, ADD), **SHAPES)):
        report = trtscatter.validate(model(LINE, ADD), engine=engine, target="rtx")
    assert (report.exit_code, report.stage("engine").status) == (0, "passed")


def test_the_node_is_found_among_the_inner_tensors(engine):
    right, wrong = (model(LINE, scatter(how, out="sum") + "out = Tanh(sum)") for how in ("add", "none"))
    (finding,) = findings(validated(right, runner_of(wrong, **SHAPES), engine), "TS504")
    assert finding.node == "node_sum"


def test_duplicates_that_nobody_promised_are_no_alarm(engine):
    report = validated(FIRST_WINS.right, runner_of(FIRST_WINS.wrong, **SHAPES), engine)
    assert (report.exit_code, report.stage("engine").status) == (0, "passed")
    assert [finding.severity for finding in findings(report, "TS507")] == ["note"]


@pytest.mark.parametrize("promise", [{"harden": True}, {"inputs": REPEATS}])
def test_duplicates_that_were_promised_are(engine, promise):
    report = validated(FIRST_WINS.right, runner_of(FIRST_WINS.wrong, **SHAPES), engine, **promise)
    assert report.stage("engine").status == "failed"


def test_a_plain_scatter_with_a_real_fault_still_fails(engine):
    wrong = model(LINE, "top = Sub(last, one) at = Min(index, top)" + scatter("none", index="at"))
    assert validated(FIRST_WINS.right, runner_of(wrong, **SHAPES), engine).stage("engine").status == "failed"


def test_an_unguarded_site_is_never_given_a_negative_index(engine):
    proto, seen = FIRST_WINS.right, []
    inner = runner_of(proto, **SHAPES)
    spy = EngineRunner(
        "spy", inner.profile, lambda inputs: seen.append(inputs["index"].min()) or inner(inputs)
    )
    with as_if_with_gpu(spy):
        assert trtscatter.validate(proto, engine=engine, target="rtx").stage("engine").status == "passed"
    assert min(seen) == 0


@pytest.mark.parametrize(("tf32", "status"), [(None, "passed"), (True, "passed"), (False, "failed")])
def test_matrix_products_may_be_rounded_unless_tf32_is_off(engine, tf32, status):
    signature = "(float[8,64] x, float[64,8] w) => (float[8,8] out)"
    right = model(signature, "out = MatMul(x, w)")
    rounding = runner_of(model(signature, "a = Cast<to=10>(x) b = Cast<to=1>(a) out = MatMul(b, w)"))
    assert validated(right, rounding, engine, tf32=tf32).stage("engine").status == status


@pytest.mark.parametrize(
    ("options", "runner", "message"),
    [
        (
            {"max_shapes": {"index": [100]}},
            SHAPES,
            "is [100] in the profile, and the engine takes only [1] to [99]",
        ),
        ({"inputs": REPEATS}, {"opt_shapes": {"index": [5]}}, "is [2] in input set 1"),
        ({}, {"opt_shapes": {"image": [1, 3]}}, "of another model: its input 'image'"),
    ],
)
def test_an_engine_that_does_not_take_the_inputs(engine, options, runner, message):
    report = validated(model(LINE, ADD), runner_of(model(LINE, ADD), **runner), engine, **options)
    assert report.exit_code == 1 and message in findings(report, "TS505")[0].message


def test_an_engine_computes_float64_in_float32(engine):
    narrow = runner_of(model(LINE, ADD), **SHAPES)

    def infer(inputs):
        return narrow({name: x.astype("f") if x.dtype == "d" else x for name, x in inputs.items()})

    report = validated(
        model(LINE.replace("float", "double"), ADD), EngineRunner("", narrow.profile, infer), engine
    )
    assert report.stage("engine").status == "passed"


def test_an_engine_that_crashes(engine):
    def crash(_):
        raise EngineError("TensorRT was stopped by SIGSEGV")

    report = validated(model(LINE, ADD), EngineRunner("", runner_of(model(LINE, ADD)).profile, crash), engine)
    assert report.exit_code == 1 and "SIGSEGV" in findings(report, "TS505")[0].message


@pytest.mark.parametrize(("reduction", "status"), [("add", "passed"), ("none", "failed")])
def test_convert_writes_only_an_engine_that_passes(tmp_path, reduction, status):
    (output := tmp_path / "out.engine").write_bytes(b"earlier")
    with as_if_with_gpu(runner_of(model(LINE, scatter(reduction)), **SHAPES)):
        report = trtscatter.convert(model(LINE, ADD), output, target="rtx", **SHAPES)
    assert report.stage("engine").status == status
    assert (output.read_bytes() == b"earlier") == (report.engine is None) == (status == "failed")
    assert list(tmp_path.iterdir()) == [output]


# TensorRT's own words.
@pytest.mark.parametrize(
    ("header", "target", "complaint", "cause"),
    [
        (STANDARD_HEADER, "10.9", "Version tag does not match", "built by TensorRT 10.7.0.23, and this is"),
        (STANDARD_HEADER, "rtx", "magicTag == kEXPECTED_MAGIC_TAG failed", "use standard TensorRT"),
        (
            RTX_HEADER,
            "10.7",
            "magicTag == kEXPECTED_MAGIC_TAG failed",
            "TensorRT-RTX 1.7.1.116 and loads only",
        ),
        (STANDARD_HEADER, "10.7", "Cannot deserialize plugin since corresponding", "needs a plugin"),
    ],
)
def test_a_refusal_to_load_names_the_cause(engine, header, target, complaint, cause):
    engine.write_bytes(header)
    error = load_failure(read_engine_file(engine), parse_target(target), T4, "this one", complaint)
    assert cause in str(error) and complaint in str(error)
    assert isinstance(error, EngineError)


@pytest.mark.parametrize(
    ("complaint", "remedy"),
    [
        ("generated on an incompatible device, expecting compute 8.9", "--compute-capabilities 7.5"),
        ("The engine cannot run on this GPU, which has compute capability 7.5", "--compute-capabilities 7.5"),
        ("cudaError 35: CUDA driver version is insufficient for CUDA runtime version", "update the driver"),
        ("The engine has been created with CUDA driver version 13020, but", "update the driver"),
        ("Cuda Runtime (cudaError 801: operation not supported)", "nvidia-smi"),
        ("CUDA initialization failure with error: 999", "nvidia-smi"),
        ("Error Code 2: OutOfMemory (Requested size was 1024 bytes.)", "stop other programs"),
    ],
)
def test_a_refusal_to_load_that_is_the_machines_fault(engine, complaint, remedy):
    error = load_failure(read_engine_file(engine), parse_target("rtx"), T4, "this one", complaint)
    assert isinstance(error, trtscatter.UnavailableError)
    assert remedy in str(error) and complaint in str(error)


@pytest.mark.parametrize(
    ("complaint", "status"),
    [
        ("CUDA Error: 2. To figure out what this means", "skipped"),
        ("CUDA Error: 214. To figure out what this means", "failed"),
        ("cudaError 700: an illegal memory access was encountered", "failed"),
    ],
)
def test_convert_keeps_an_engine_that_only_lacked_memory(tmp_path, complaint, status):
    def infer(_):
        raise run_failure(complaint)

    with as_if_with_gpu(EngineRunner("", runner_of(model(LINE, ADD), **SHAPES).profile, infer)):
        report = trtscatter.convert(model(LINE, ADD), tmp_path / "a.engine", target="rtx", **SHAPES)
    assert report.stage("engine").status == status
    assert report.ok == (tmp_path / "a.engine").exists() == (status == "skipped")


@pytest.mark.parametrize("told", [(3, 4), (3,)], ids=["from 10", "before 10"])
def test_the_values_of_a_shape_input_come_from_the_engine_if_it_tells_them_all(engine, told):
    proto, seen = model("(float[1,1] x, int64[2] size) => (float[?,?] out)", "out = Expand(x, size)"), []

    def infer(inputs):
        seen.append(tuple(inputs["size"]))
        return {"out": np.broadcast_to(inputs["x"], seen[-1])}

    shapes = {"x": ShapeRange(*[(1, 1)] * 3), "size": ShapeRange(*[(2,)] * 3)}
    runner = EngineRunner("", Profile(shapes, {"size": ShapeRange(told, told, told)}), infer)
    assert validated(proto, runner, engine).stage("engine").status == "passed"
    assert {len(size) for size in seen} == {2} and (set(seen) == {told}) == (len(told) == 2)


def test_the_types_of_tensorrt_have_numpy_types():
    for name in ("FLOAT", "HALF", "BF16", "INT8", "INT32", "INT64", "UINT8", "BOOL"):
        assert numpy_type(name).itemsize == getattr(trt.DataType, name).itemsize


@without_gpu
def test_without_a_gpu(tmp_path):
    path, proto = tmp_path / "a.engine", FIRST_WINS.right
    assert trtscatter.convert(proto, path, target="rtx", **SHAPES).ok
    assert read_engine_file(path).maker == f"TensorRT-RTX {trt.__version__}"
    assert trtscatter.validate(proto, engine=path, target="rtx").exit_code == 3
    assert trtscatter.validate(proto, require_gpu=True, target="rtx").exit_code == 3


@with_gpu
@pytest.mark.parametrize("fault", {(f.signature, f.right_body): f for f in FAULTS.values()}.values())
def test_real_engines_pass(fault, tmp_path):
    paths = {"engine": tmp_path / "a.engine", "fixed": tmp_path / "a.onnx"}
    options = {"require_gpu": True, **fault.options}
    assert trtscatter.convert(fault.right, paths["engine"], save_onnx=paths["fixed"], **options).ok
    trtscatter.assert_valid(fault.right, **paths)


@with_gpu
def test_a_real_engine_of_a_faulty_model_fails(tmp_path):
    fault = FAULTS["a lost last bin"]
    assert trtscatter.convert(fault.wrong, tmp_path / "a.engine", require_gpu=True, **fault.options).ok
    report = trtscatter.validate(fault.right, engine=tmp_path / "a.engine")
    assert report.stage("engine").status == "failed" and findings(report, "TS504")


def test_float16_products_leave_the_checks_and_their_marks_alone():
    original = model(
        ROWS, "w = Transpose(data) g = MatMul(w, data) u = MatMul(updates, g)" + scatter(updates="u")
    )
    fixed = ir.from_proto(trtscatter.fix(original, target="rtx", verify=False).fixed_model)
    halved = ir.to_proto(rewritten_copy(fixed, half_matrix_product))
    inputs = {
        "data": np.ones((12, 4), "f"),
        "index": np.zeros((5000, 4), int),
        "updates": np.zeros((5000, 4), "f"),
    }
    np.testing.assert_array_equal(run_onnxruntime(halved, inputs)[0], inputs["data"])
    inputs["index"][4321, 2] = 12
    assert np.isnan(run_onnxruntime(halved, inputs)[0]).all()
