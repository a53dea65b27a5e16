import json
import os
import subprocess
import sys

import pytest
import torch

triton = pytest.importorskip("triton")

import qhybrid as qh  # noqa: E402
from qhybrid.engine.cuda import launches, stage_kernels  # noqa: E402
from tests.support import cuda_checks  # noqa: E402
from tests.support.random_circuits import COMMON_GATES, generate_random_qnn  # noqa: E402

DTYPES = [torch.float32, torch.float64]


@pytest.mark.slow
def test_interpreted_kernels_match_cpu_engine(pytestconfig, tmp_path, subtests):
    report_path = tmp_path / "tracebacks.json"
    # Triton reads the variable when it is imported.
    subprocess.run(
        [sys.executable, "-m", "tests.engine.cuda.run_interpreted", report_path],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        cwd=pytestconfig.rootpath,
        check=True,
    )
    tracebacks = json.loads(report_path.read_text())
    for check in cuda_checks.CHECKS:
        with subtests.test(check.__name__):
            assert not tracebacks[check.__name__], tracebacks[check.__name__]


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [stage_kernels.forward_stage, stage_kernels.backward_stage])
@pytest.mark.parametrize(("bits", "real"), [(4, "*fp64"), (10, "*fp32")])
def test_kernels_compile_for_sm_90(kernel, bits, real):
    constants = launches.get_tile_options(bits)
    options = {"num_warps": constants.pop("num_warps")}
    floats = ["factors", "rows", "shared", "sums", "states", "adjoints", "grad_output"]
    types = dict.fromkeys(floats, real) | dict.fromkeys(constants, "constexpr")
    types |= {"integers": "*i32", "bases": "*i64", "saw_bad_angle": "*i32"}
    signature = {name: types.get(name, "i32") for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    assert ".target sm_90" in triton.compile(source, target, options).asm["ptx"]


@pytest.mark.gpu
@pytest.mark.parametrize("check", cuda_checks.CHECKS)
def test_kernels_on_a_gpu(check):
    check(torch.device("cuda", 0))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("num_qubits", "count"), [(4, 1000), (10, 70), (12, 5), (17, 3)])
def test_random_circuits_on_a_gpu(num_qubits, count, dtype):
    for seed in range(3):
        qnn = generate_random_qnn(seed, num_qubits, 60, None if seed else COMMON_GATES)
        cuda_checks.assert_matches_cpu(qnn, dtype, torch.device("cuda", 0), count=count)


@pytest.mark.gpu
def test_156_qubits_run_and_too_wide_cone_raises_on_gpu():
    cuda_checks.assert_matches_cpu(
        qh.circuits.brickwork(156, 2), torch.float32, torch.device("cuda", 0)
    )
    with pytest.raises(MemoryError, match="light cone of output"):
        qh.QuantumLayer(qh.circuits.sel(60, 3)).cuda()(torch.zeros(1, 60, device="cuda"))


def run_training_step(model, images):
    model.zero_grad()
    images = images.detach().requires_grad_()
    outputs = model(images).relu_()
    outputs.square().sum().backward()
    return [outputs, images.grad, *(weight.grad.clone() for weight in model.parameters())]


def build_hybrid_model(dtype):
    return torch.nn.Sequential(
        qh.Quanv2d(qh.circuits.basilewitsch_filter(4, 2), 2, filters=2, seed=0),
        qh.QuantumLayer(generate_random_qnn(0, 4, 20), seed=1),
    ).to(dtype), torch.rand(5, 1, 6, 4, dtype=dtype, generator=torch.Generator().manual_seed(0))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_layers_on_gpu_match_cpu_and_are_deterministic(dtype):
    model, images = build_hybrid_model(dtype)
    expected = run_training_step(model, images)
    with torch.cuda.stream(torch.cuda.Stream()):
        first, second = (run_training_step(model.cuda(), images.cuda()) for _ in range(2))
    torch.cuda.synchronize()
    assert all(tensor.is_cuda and tensor.dtype == dtype for tensor in first)
    torch.testing.assert_close(first, expected, check_device=False, atol=2e-3, rtol=1e-3)
    assert torch.equal(first[0], second[0])
    assert torch.equal(first[-1], second[-1])


@pytest.mark.gpu
def test_training_step_has_no_host_device_copy():
    model, images = build_hybrid_model(torch.float32)
    model, images = model.cuda(), images.cuda()
    run_training_step(model, images)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run_training_step(model, images)
        torch.cuda.synchronize()
    names = {event.name for event in profile.events()}
    assert {"forward_stage", "backward_stage"} <= names
    assert not [name for name in names if "DtoH" in name or "HtoD" in name]


@pytest.mark.gpu
def test_cuda_graph_replays_on_new_inputs():
    model, images = build_hybrid_model(torch.float32)
    expected = [tensor.detach() for tensor in run_training_step(model, images / 2)]
    model, images = model.cuda(), images.cuda()
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run_training_step(model, images)
    with torch.cuda.graph(graph, stream=stream):
        results = run_training_step(model, images)
    images /= 2
    graph.replay()
    torch.testing.assert_close(results, expected, check_device=False, atol=2e-3, rtol=1e-3)


@pytest.mark.gpu
def test_error_names_invalid_input_on_gpu():
    layer = qh.QuantumLayer(qh.circuits.basilewitsch_filter(4, 1)).cuda()
    with pytest.raises(ValueError, match=r"is 1\.5 in row 0, outside the domain of arccos"):
        layer(torch.tensor([[0, 1.5, 0, 0]], device="cuda"))
    assert layer(torch.ones(2, 4, device="cuda")).isfinite().all()
