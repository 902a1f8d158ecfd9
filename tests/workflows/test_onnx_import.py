"""An ONNX file gives the pixels of its own graph, in every command, or is refused with the cause."""

import os
import sys
from copy import copy

import numpy as np
import pytest
from onnx import SparseTensorProto, TensorProto, helper
from onnx_files import FREE, KERNEL, blur, external, graph, imported, node, saved
from scans import low_and_full, save_array
from scipy import ndimage
from windows import link

import ldct_bench
from ldct_bench import Context, Scan, UsageError, registry
from ldct_bench.denoisers.onnx_model import OnnxModel
from ldct_bench.registry.models import load_model
from ldct_bench.store.weights import read_header, read_weights, write_weights
from ldct_bench.workflows.weights.models import is_onnx
from ldct_bench.workflows.weights.onnx_import import convert_onnx, declared_scale

pytestmark = pytest.mark.usefixtures("small_trial")
LOW_HU = low_and_full(0, (45, 70))[0]
UNIT = {"scaling": {"offset_hu": -1024, "scale_hu": 4096}}


def blurred(hu):
    return ndimage.correlate(hu, KERNEL, mode="constant", cval=-1024)


def test_the_command_needs_no_method_and_an_example_finds_the_scale_and_the_ending(tmp_path, cli):
    file, windowed_hu = saved(blur(), tmp_path / "net.onnx"), LOW_HU.clip(-300, 300)
    expected_hu = windowed_hu - ndimage.correlate(windowed_hu + 300, KERNEL, mode="constant")
    np.save(low := tmp_path / "low.npy", LOW_HU), np.save(output := tmp_path / "output.npy", expected_hu)
    assert "state the HU that the network saw" in cli("import", file, tmp_path / "w").err
    assert "leave --method" in cli("import", file, tmp_path / "w", "--method=redcnn").err
    assert "Verified" in cli("import", file, tmp_path / "w", "--example", low, output).err
    np.testing.assert_allclose(ldct_bench.load(tmp_path / "w").denoise(Scan(LOW_HU))[0], expected_hu, atol=0.01)


@pytest.fixture
def load(tmp_path):
    return lambda model, **settings: ldct_bench.load(imported(saved(model, tmp_path / "net.onnx"), **settings))


@pytest.mark.parametrize(
    ("shape", "channels_last", "tile_px"),
    [
        (FREE, False, None),
        ((1, None, None, 1), True, None),
        ((None,) * 4, True, None),
        (None, False, None),
        ((1, 1, 32, 32), False, (32, 32)),
        ((1, 24, 40, 1), True, (24, 40)),
        ((1, 1, 32, "columns"), False, (32, 32)),
    ],
)
def test_layout_and_size_are_found_and_the_pixels_are_the_graphs(load, shape, channels_last, tile_px):
    network = load(blur(shape, channels_last=channels_last))
    assert (network.tile_px, network.multiple_px, network.parameters()) == (tile_px, 1, 9)
    np.testing.assert_allclose(network.denoise(Scan(LOW_HU))[0], blurred(LOW_HU), atol=1e-3)


def test_a_slice_of_the_graphs_own_size_is_one_tile_without_a_margin(load):
    less_mean = [node("GlobalAveragePool", ["x"], ["mean"]), node("Sub", ["x", "mean"], ["y"])]
    network = load(graph(less_mean, {"x": (1, 1, *LOW_HU.shape)}), hu_range=(0, 1))
    np.testing.assert_allclose(network.denoise(Scan(LOW_HU))[0], LOW_HU - LOW_HU.mean(), atol=0.01)


def down_and_up(step_px):
    sizes = {"kernel_shape": [step_px] * 2, "strides": [step_px] * 2}
    nodes = [node("Conv", ["x", "w"], ["coarse"], **sizes), node("ConvTranspose", ["coarse", "w"], ["fine"], **sizes)]
    weights = {"w": np.full((1, 1, step_px, step_px), 0.01)}
    return graph([*nodes, node("Add", ["x", "fine"], ["y"])], {"x": FREE}, weights)


def test_the_multiple_is_found_by_trial_or_stated(load):
    assert load(down_and_up(8)).multiple_px == 8
    with pytest.raises(UsageError, match="multiple_px=N"):
        load(down_and_up(7))
    assert load(down_and_up(7), multiple_px=7).denoise(Scan(LOW_HU)).shape == (1, 45, 70)


def test_operations_are_counted_at_the_padded_size_and_for_every_tile(load):
    assert load(down_and_up(8)).macs(Scan(LOW_HU)) == 2 * 48 * 72
    assert load(blur((1, 1, 32, 32))).macs(Scan(LOW_HU)) == 3 * 5 * 32 * 32 * 9
    assert load(graph([node("Relu", ["x"], ["y"])], {"x": FREE})).macs(Scan(LOW_HU)) is None


def test_channels_are_the_slice_between_its_neighbours(load):
    network = load(blur((1, None, None, 3), channels_last=True, slice_weights=(0.5, 0.3, 0.2)))
    stack = np.stack([low_and_full(seed)[0] for seed in range(3)])
    expected_hu = blurred(0.5 * stack[0] + 0.3 * stack[1] + 0.2 * stack[2])
    np.testing.assert_allclose(network.denoise(Scan(stack))[1], expected_hu, atol=1e-3)


def test_half_precision_runs_and_is_recorded(load):
    network = load(blur(number_type=np.float16))
    assert network.use_precision("float32") == "float16"
    assert 0.01 < np.abs(network.denoise(Scan(LOW_HU))[0] - blurred(LOW_HU)).max() < 2


@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (1, 1, 1, 1), FREE])
def test_a_second_input_must_be_named_and_takes_the_graphs_shape(load, shape):
    inputs = {"x": FREE, "level": shape} if shape == FREE else {"level": shape, "x": FREE}
    model = graph([node("Add", ["x", "level"], ["y"])], inputs)
    with pytest.raises(UsageError, match=r"also takes 'level'.*second_input"):
        load(model)
    network = load(model, hu_range=(0, 1), second_input=7.0, second_input_factor=2)
    np.testing.assert_allclose(network.denoise(Scan(LOW_HU))[0], LOW_HU + 14)


def test_a_noise_level_may_be_a_channel(load):
    network = load(blur((1, 2, None, None), slice_weights=(1, 0)), second_input="noise")
    assert (network.neighbours, network.settings.second_input_shape) == (0, "channel")


def test_of_several_outputs_one_must_be_chosen(load):
    model = blur()
    model.graph.node.append(node("Neg", ["x"], ["other"]))
    model.graph.output.insert(0, helper.make_tensor_value_info("other", TensorProto.FLOAT, None))
    with pytest.raises(UsageError, match="0 is 'other', 1 is 'y'"):
        load(model)
    np.testing.assert_allclose(load(model, output=1).denoise(Scan(LOW_HU))[0], blurred(LOW_HU), atol=1e-3)


def test_a_shallow_copy_takes_another_scale(tmp_path):
    path = saved(graph([node("Relu", ["x"], ["y"])], {"x": FREE}), tmp_path / "net.ONNX")
    assert is_onnx(path) and declared_scale(path) is None
    network = convert_onnx(path, UNIT).network
    other = copy(network)
    other.settings = network.configure(network.settings.model_dump(), {"scaling": {"offset_hu": -160}})
    assert (network.denoise(Scan(LOW_HU)).min(), other.denoise(Scan(LOW_HU)).min()) == (LOW_HU.min(), -160)


def holding(tensor, place):
    """Return a blur whose kernel is `tensor`, in that place of the file."""
    model, constant = blur(), node("Constant", [], ["w"], value=tensor)
    del model.graph.initializer[:]
    if place == "initializer":
        model.graph.initializer.append(tensor)
    elif place == "attribute":
        model.graph.node.insert(0, constant)
    elif place == "sparse":
        tensor.dims[:] = [9]
        indices = helper.make_tensor("indices", TensorProto.INT64, [9], range(9))
        model.graph.sparse_initializer.append(SparseTensorProto(values=tensor, indices=indices, dims=[1, 1, 3, 3]))
    elif place == "subgraph":
        tensor.name, output = "inner", helper.make_tensor_value_info("kernel", TensorProto.FLOAT, None)
        branch = helper.make_graph([node("Identity", ["inner"], ["kernel"])], "branch", [], [output], [tensor])
        model.graph.initializer.append(helper.make_tensor("always", TensorProto.BOOL, [], [True]))
        model.graph.node.insert(0, node("If", ["always"], ["w"], then_branch=branch, else_branch=branch))
    else:
        model.functions.append(helper.make_function("mine", "Kernel", [], ["w"], [constant], model.opset_import))
        model.opset_import.append(helper.make_opsetid("mine", 1))
        model.graph.node.insert(0, node("Kernel", [], ["w"], domain="mine"))
    return model


@pytest.mark.parametrize("place", ["initializer", "attribute", "sparse", "subgraph", "function"])
def test_external_data_is_taken_in_from_the_models_folder_alone(tmp_path, place):
    (data := tmp_path / "net.data").write_bytes(KERNEL.astype("<f4").tobytes())
    for location in ("../net.data", data, "..\\net.data"):
        with pytest.raises(UsageError, match="outside its folder"):
            imported(saved(holding(external(location), place), tmp_path / "inner/net.onnx"))
    weights = imported(path := saved(holding(external("net.data"), place), tmp_path / "net.onnx"))
    data.unlink()
    np.testing.assert_allclose(ldct_bench.load(weights).denoise(Scan(LOW_HU))[0], blurred(LOW_HU), atol=1e-3)
    with pytest.raises(UsageError, match="which is missing"):
        imported(path)


def test_external_data_that_is_a_link_or_cut_short_is_refused(tmp_path):
    (tmp_path / "net.data").write_bytes(KERNEL.astype("<f4").tobytes()[:-4])
    with pytest.raises(UsageError, match="cannot load the model"):
        imported(saved(holding(external("net.data"), "initializer"), tmp_path / "net.onnx"))
    path = saved(holding(external("link"), "initializer"), tmp_path / "inner/net.onnx")
    link(path.with_name("link"), tmp_path / "net.data")
    with pytest.raises(UsageError, match="which is a link"):
        imported(path)


def test_a_weights_file_cannot_make_the_runtime_open_another_file(tmp_path):
    header, state = read_weights(weights := imported(saved(blur(), tmp_path / "net.onnx")))
    state["graph"] = np.frombuffer(holding(external("net.data"), "subgraph").SerializeToString(), np.uint8)
    write_weights(weights, state, header)
    with pytest.raises(UsageError, match="refers to another file"):
        ldct_bench.load(weights)


def test_the_weights_hold_none_of_the_exporters_notes(tmp_path):
    model = blur()
    model.graph.name = "/home/someone/net"
    for part in (model, model.graph, model.graph.node[0], model.graph.input[0], model.graph.initializer[0]):
        part.doc_string = "converted from /home/someone/net"
        part.metadata_props.add(key="stack_trace", value='File "/home/someone/net.py"')
    assert b"someone" not in imported(saved(model, tmp_path / "someone/net.onnx")).read_bytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        (b"<html>Sign in</html>", "damaged"),
        (blur().SerializeToString()[:-30], "damaged"),
        (graph([node("Mine", ["x"], ["y"], domain="my.lab")], {"x": FREE}), "custom operator 'my.lab::Mine'"),
        (graph([node("Mine", ["x"], ["y"])], {"x": FREE}), "cannot load the model"),
        (graph([node("Relu", ["x"], ["y"])], {"x": (1, 3, None, None)}), r"returns \(1, 3, "),
        (graph([node("Relu", ["x"], ["y"])], {"x": (None, None)}), "four axes"),
        (graph([node("Abs", ["x"], ["y"])], {"x": FREE}, number_type=np.int32), "float inputs"),
        (blur((8, 1, 32, 32)), "batch of one"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_denoiser_is_refused_with_the_cause(tmp_path, content, message):
    (path := tmp_path / "net.onnx").write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    with pytest.raises(UsageError, match=message):
        imported(path)


def test_without_the_extra_the_message_says_what_to_install(tmp_path, monkeypatch):
    weights = imported(path := saved(blur(), tmp_path / "net.onnx"))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    for call in (
        lambda: ldct_bench.import_checkpoint(path, tmp_path / "new", hu_range=(0, 1)),
        lambda: ldct_bench.load(weights),
        lambda: ldct_bench.export(weights, file=tmp_path / "new.onnx"),
    ):
        with pytest.raises(UsageError, match="pip install onnx onnxruntime"):
            call()


def test_a_job_moves_to_the_cpu_if_the_runtime_cannot_use_its_gpu(tmp_path, monkeypatch):
    weights, asked = imported(saved(blur(), tmp_path / "net.onnx")), []
    runtime = sys.modules["onnxruntime"]
    open_session = runtime.InferenceSession

    def without_a_driver(content, options, providers):
        asked.append((providers[0], options.intra_op_num_threads))
        return open_session(content, options, providers[1:])

    monkeypatch.setattr(runtime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"])
    monkeypatch.setattr(runtime, "InferenceSession", without_a_driver)
    context = load_model(weights, Context(device="cuda:1")).context
    assert asked == [(("CUDAExecutionProvider", {"device_id": 1, "use_tf32": 0}), 1)]
    assert context.device == "cpu" and "onnxruntime-gpu" in context.notes[0]


def test_the_runtimes_telemetry_is_off_before_it_loads(tmp_path):
    imported(saved(blur(), tmp_path / "net.onnx"))
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_it_is_no_method_to_train_or_to_name(tmp_path, cli):
    weights = imported(saved(blur(), tmp_path / "net.onnx"))
    assert OnnxModel not in registry.methods()
    for command in (
        ["run", "--methods", "onnx"],
        ["run", "--methods", "redcnn", "--start-from", weights],
        ["tune", "--methods", "onnx"],
        ["evaluate", "onnx", "--data", "simulated"],
    ):
        done = cli(*command, "--out", tmp_path / "out")
        assert done.status and "an ONNX model cannot be trained, tuned or chosen by name" in done.err, command


@pytest.mark.slow
def test_two_models_are_scored_side_by_side_in_forked_jobs(tmp_path, cli, real_processes):
    low_hu, full_hu = low_and_full(1)
    for side, hu in (("low", low_hu), ("full", full_hu)):
        save_array(tmp_path / f"scans/{side}/p1.npy", hu)
    models = {"a/My model.onnx": blur(), "b/My model.onnx": blur((1, 32, 32, 1), channels_last=True)}
    weights = [imported(saved(model, tmp_path / name)) for name, model in models.items()]
    assert read_header(weights[0]).summary.card.title == "ONNX:my-model"
    results = ldct_bench.evaluate(
        *weights, data=tmp_path / "scans", out=tmp_path / "out", device="cpu", threads=2, quiet=True
    )
    jobs = [job for job in results.jobs if job.registered_name == "onnx"]
    assert sorted(job.key for job in jobs) == ["onnx-2:my-model", "onnx:my-model"] and not results.failed
    assert sorted(job.costs.gmacs * 1e9 for job in jobs) == pytest.approx([9 * 64 * 64, 16 * 9 * 32 * 32])
    for job in jobs:
        assert (job.threads, job.costs.parameters) == (2, 9)
        np.testing.assert_allclose(results.output_hu(job, results.data.tested[0]), blurred(low_hu), atol=0.01)
    assert not cli("denoise", tmp_path / "scans/low", tmp_path / "denoised", "--weights", weights[1]).status
    np.testing.assert_allclose(np.load(tmp_path / "denoised/p1.npy"), blurred(low_hu), atol=0.01)
    assert not cli("paper", tmp_path / "out", "--out", tmp_path / "paper").status
