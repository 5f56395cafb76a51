"""The libraries that users build, in NVIDIA's real runtimes. Each test has a process of its own."""

import json
import os
import platform
import re
import sys
import sysconfig
import textwrap

import numpy as np
import onnx
import pytest

from tests.plugin import tools
from tests.plugin.driver import fields
from tests.plugin.models import plugin_model
from tests.plugin.oracle import assert_same, draw, expected
from tests.plugin.test_fusion import layer as message_layer
from tests.plugin.test_strategy import fixed
from trtscatter.runtime.machine import this_machine

PRELUDE = """
import ctypes, json, os, sys
import numpy as np
import trtscatter

FOLDER = os.environ["TRTSCATTER_PLUGIN_DIR"]

def copies(trt):
    return [creator.name for creator in trt.get_plugin_registry().all_creators].count("TrtScatter")

def create(trt, fields, layer="TrtScatter"):
    kinds = {trt.PluginFieldType.INT32: np.int32, trt.PluginFieldType.CHAR: np.byte}
    kept = [(name, trt.PluginFieldType(kind), bytes.fromhex(data)) for name, kind, _, data in fields]
    kept = [(name, np.frombuffer(data, kinds[kind]), kind) for name, kind, data in kept]
    collection = trt.PluginFieldCollection([trt.PluginField(*field) for field in kept])
    creator = trt.get_plugin_registry().get_creator(layer, "1", "")
    return creator.create_plugin("layer", collection, trt.TensorRTPhase.BUILD)
"""


@pytest.fixture
def python(plugin_folder):
    if platform.machine() != "x86_64":
        pytest.skip("NVIDIA's lean runtimes are fetched for x86-64 only")

    def run(code, lean=None, given=None, **variables):
        paths = [tools.ROOT, *([tools.fetch_lean_runtime(lean)] if lean else [])]
        environment = os.environ | {"TRTSCATTER_PLUGIN_DIR": str(plugin_folder), **variables}
        environment["PYTHONPATH"] = os.pathsep.join(map(str, paths))
        program = PRELUDE + textwrap.dedent(code)
        return tools.succeed(sys.executable, "-c", program, env=environment, input=json.dumps(given))

    return run


@pytest.fixture
def lean_of_the_headers(headers):
    if headers != tools.fetch_headers():
        pytest.skip("TENSORRT_ROOT is set, and this test needs the headers of TensorRT 10")
    return tools.LEAN_10


def as_text(layer):
    return [(*field[:3], field[3].hex()) for field in layer]


@pytest.mark.parametrize("lean", [tools.LEAN_10, tools.LEAN_11])
@pytest.mark.parametrize("with_function", [False, True])
@pytest.mark.in_turn("with_function")
@pytest.mark.one_in(2)
def test_the_parsers_fields_create_the_plugin(python, host_driver, tmp_path, lean, with_function):
    pytest.importorskip("tensorrt_rtx")
    layer = {"axis": -1, "reduction": "mean", "include_self": 0}
    inputs = draw(np.random.default_rng(0), ((2, 4), (1, 9), (2, 9)), -1)
    onnx.save(plugin_model(inputs, layer, with_function=with_function), tmp_path / "model.onnx")

    declare = """
        import tensorrt_lean as trt
        trtscatter.load_plugins()
        creator = trt.get_plugin_registry().get_creator("TrtScatter", "1", "")
        print(json.dumps([(field.name, int(field.type)) for field in creator.field_names]))
    """
    parser = tools.ROOT / "tests" / "plugin" / "parser_fields.py"
    recorded = tools.succeed(
        sys.executable, parser, tmp_path / "model.onnx", "TrtScatter", input=python(declare, lean).stdout
    )
    delivered = json.loads(recorded.stdout.splitlines()[0])

    describe = """
        import tensorrt_lean as trt
        trtscatter.load_plugins()
        plugin = create(trt, json.load(sys.stdin))
        build = plugin.get_capability_interface(trt.PluginCapabilityType.BUILD)
        print(build.num_outputs, build.metadata_string)
    """
    result = python(describe, lean, delivered)
    assert result.stdout == "1 axis=-1 reduction=mean include_self=0 deterministic=0 count_bad_indices=0\n"
    assert result.stderr == ""

    [output] = host_driver([(*field[:3], bytes.fromhex(field[3])) for field in delivered], inputs).outputs
    assert_same(output, expected(*inputs, **layer)[0])


@pytest.mark.parametrize(
    ("layer", "lean", "described"),
    [
        ("TrtScatterOrder", tools.LEAN_10, "2 format_version=1"),
        ("TrtScatterOrder", tools.LEAN_11, "2 format_version=1"),
        ("TrtScatterMessages", tools.LEAN_10, "1 reduction=max include_self=1"),
        ("TrtScatterMessages", tools.LEAN_11, "1 reduction=max include_self=1"),
    ],
)
@pytest.mark.one_in(2)
def test_the_parsers_fields_create_the_layers_of_a_message_pass(python, tmp_path, layer, lean, described):
    pytest.importorskip("tensorrt_rtx")
    # The parser stops at the first plugin node, and a sorted index needs no order.
    options = {} if layer == "TrtScatterOrder" else {"sorted_inputs": ["indices"]}
    onnx.save(fixed(message_layer("max"), **options), path := tmp_path / "model.onnx")
    code = f"""
        import subprocess, tensorrt_lean as trt
        trtscatter.load_plugins()
        creator = trt.get_plugin_registry().get_creator({layer!r}, "1", "")
        declared = json.dumps([(field.name, int(field.type)) for field in creator.field_names])
        recorded = subprocess.run(json.load(sys.stdin), input=declared, capture_output=True, text=True)
        plugin = create(trt, json.loads(recorded.stdout.splitlines()[0]), {layer!r})
        build = plugin.get_capability_interface(trt.PluginCapabilityType.BUILD)
        print(build.num_outputs, build.metadata_string)
    """
    parser = tools.ROOT / "tests" / "plugin" / "parser_fields.py"
    result = python(code, lean, [sys.executable, str(parser), str(path), layer])
    assert (result.stdout, result.stderr) == (described + "\n", "")


@pytest.mark.parametrize("lean", [tools.LEAN_10, tools.LEAN_11])
@pytest.mark.one_in(2)
def test_a_bad_field_is_an_error_and_no_crash(python, lean):
    code = """
        import tensorrt_lean as trt
        trtscatter.load_plugins()
        print(create(trt, json.load(sys.stdin)))
    """
    result = python(code, lean, as_text(fields(format_version=9)))
    assert result.stdout == "None\n"
    assert "format_version is 9" in result.stderr


@pytest.mark.parametrize("lean", [tools.LEAN_10, tools.LEAN_11])
@pytest.mark.one_in(2)
def test_loading_twice_registers_once_and_says_nothing(python, lean):
    code = """
        import tensorrt_lean as trt
        trtscatter.load_plugins(FOLDER + "/libtrtscatter.so")
        trtscatter.load_plugins()
        print(copies(trt), "onnx" in sys.modules)
    """
    result = python(code, lean)
    assert (result.stdout, result.stderr) == ("1 False\n", "")


def test_a_plugin_outlives_the_library_handle(python):
    code = """
        import tensorrt_lean as trt
        handle = trt.get_plugin_registry().load_library(FOLDER + "/libtrtscatter.so")
        plugin = create(trt, json.load(sys.stdin))
        trt.get_plugin_registry().deregister_library(handle)
        print(copies(trt), plugin.get_capability_interface(trt.PluginCapabilityType.CORE).plugin_name)
    """
    assert python(code, tools.LEAN_10, as_text(fields())).stdout == "0 TrtScatter\n"


def test_a_runtimes_own_registry_loads_it_and_its_logger_gets_the_errors(python, lean_of_the_headers):
    if reason := this_machine().missing_gpu:
        pytest.skip(reason)
    code = """
        import tensorrt_lean as trt

        class Printer(trt.ILogger):
            def log(self, severity, message):
                if severity == trt.ILogger.ERROR:
                    print(message)

        logger = Printer()
        runtime = trt.Runtime(logger)
        assert runtime.get_plugin_registry().load_library(FOLDER + "/libtrtscatter.so")
        creator = runtime.get_plugin_registry().get_creator("TrtScatter", "1", "")
        creator.create_plugin("layer", trt.PluginFieldCollection([]), trt.TensorRTPhase.RUNTIME)
    """
    result = python(code, lean_of_the_headers)
    assert (result.stdout, result.stderr) == ("trtscatter: layer: field 'format_version' is missing\n", "")


OPEN_ONLY = """
    import tensorrt_lean as trt
    ctypes.CDLL(FOLDER + "/libtrtscatter_register.so")
    print(copies(trt), bool(copies(trt) and create(trt, json.load(sys.stdin))))
"""


def test_opening_the_self_registering_library_is_enough(python, lean_of_the_headers):
    result = python(OPEN_ONLY, lean_of_the_headers, as_text(fields()))
    assert (result.stdout, result.stderr) == ("1 True\n", "")


def test_the_self_registering_library_holds_every_layer(python, lean_of_the_headers):
    code = """
        import tensorrt_lean as trt
        ctypes.CDLL(FOLDER + "/libtrtscatter_register.so")
        print(*sorted(creator.name for creator in trt.get_plugin_registry().all_creators))
    """
    assert "TrtScatter TrtScatterMessages TrtScatterOrder" in python(code, lean_of_the_headers).stdout


def test_the_self_registering_library_refuses_another_major_version(python, lean_of_the_headers):
    result = python(OPEN_ONLY, tools.LEAN_11, as_text(fields()))
    assert result.stdout == "0 False\n"
    assert "this library is for standard TensorRT 10" in result.stderr


def test_the_documented_polygraphy_command_registers_the_plugin(python, lean_of_the_headers, plugin_folder):
    """Polygraphy opens its plugins before it imports TensorRT, and so does this."""
    page = (tools.ROOT / "docs" / "deployment.md").read_text()
    recipe = re.search(r"## Polygraphy\n.*?```sh\n(.*?)```", page, re.DOTALL)[1]
    recipe = recipe.replace("tensorrt_libs", "tensorrt_lean_libs").replace("libnvinfer", "libnvinfer_lean")
    code = """
        import subprocess
        prelude = 'polygraphy() { command polygraphy "$@" --gen-script -; }\\n'
        script = subprocess.check_output(["bash", "-ec", prelude + json.load(sys.stdin)], text=True)
        from polygraphy.backend.trt import LoadPlugins
        load = next(line for line in script.splitlines() if line.startswith("load_plugins = "))
        assert not any(name.startswith("tensorrt") for name in sys.modules)
        eval(load.partition(" = ")[2].partition(", obj=")[0] + ")")()
        import tensorrt_lean as trt
        print(copies(trt))
    """
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    result = python(code, lean_of_the_headers, recipe, PATH=path)
    assert result.stdout.endswith("\n1\n") and "not registered" not in result.stderr


def test_neither_library_enters_tensorrt_rtx(python):
    pytest.importorskip("tensorrt_rtx")
    code = """
        import tensorrt_rtx as trt
        trt.get_plugin_registry().load_library(FOLDER + "/libtrtscatter.so")
        ctypes.CDLL(FOLDER + "/libtrtscatter_register.so")
        sys.modules["tensorrt"] = trt
        try:
            trtscatter.load_plugins()
        except trtscatter.UnavailableError as error:
            print(copies(trt), error)
    """
    result = python(code)
    assert result.stdout.startswith("0 tensorrt_rtx is version 1.")
    assert "libtrtscatter.so: not loaded" in result.stderr
    assert "libtrtscatter_register.so: not registered" in result.stderr


@pytest.mark.parametrize(
    ("path", "error", "message"),
    [
        ("None", "UnavailableError", "trtscatter plugin build"),
        ("FOLDER", "UsageError", "is not a file"),
        ("trtscatter.__file__", "UsageError", "cannot load the plugin"),
        ("np.random.mtrand.__file__", "UsageError", "did not add TrtScatter"),
    ],
)
@pytest.mark.one_in(2)
def test_load_plugins_says_why_it_cannot(python, tmp_path, path, error, message):
    code = f"""
        import tensorrt_lean
        try:
            trtscatter.load_plugins({path})
        except trtscatter.{error} as error:
            print(error)
    """
    assert message in python(code, tools.LEAN_11, TRTSCATTER_PLUGIN_DIR=str(tmp_path)).stdout
