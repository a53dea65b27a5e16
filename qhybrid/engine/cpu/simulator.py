"""The `Simulator` that runs the CPU kernels."""

import numpy as np
import psutil
import torch
from torch import Tensor

from qhybrid.engine.compiler.fusion import ROWS, SHARED, FusedCircuit
from qhybrid.engine.compiler.partitioning import LightCone, get_light_cones, select_cheapest_form
from qhybrid.engine.compiler.pauli_propagation import get_propagation_graph
from qhybrid.engine.cpu.base_plan import CpuPlan
from qhybrid.engine.cpu.job import KernelJob
from qhybrid.engine.cpu.propagation_plan import PropagationPlan
from qhybrid.engine.cpu.simd import VECTOR_BYTES
from qhybrid.engine.cpu.statevector_plan import StatevectorPlan, has_rows_in_lanes
from qhybrid.engine.cpu.worker import compile_worker
from qhybrid.engine.simulator import count_fitting_states, get_batch_shape
from qhybrid.program import Program
from qhybrid.program.caching import cache_weakly

_MAX_CACHED_JOBS = 64


@cache_weakly
def get_cpu_simulator(program: Program, dtype: torch.dtype) -> "CpuSimulator":
    """Return the cached simulator of `program` at the precision `dtype`."""
    return CpuSimulator(program, dtype)


class CpuSimulator:
    """The `Simulator` for CPU tensors. Its results do not depend on the number of threads."""

    def __init__(self, program: Program, dtype: torch.dtype) -> None:
        self._precision, self._lanes = (
            np.dtype(f"f{dtype.itemsize}"),
            VECTOR_BYTES // dtype.itemsize,
        )
        original, program = program, select_cheapest_form(program)
        self._sums_parities = program is not original
        self._cones = cones = get_light_cones(program)
        statevector_cones = [cone for cone in cones if get_propagation_graph(cone.fused) is None]
        free_bytes = psutil.virtual_memory().available
        self._max_states = max(
            1, count_fitting_states(program, statevector_cones, dtype.itemsize, free_bytes) // 2
        )
        self._projectors, self._reads_state = program.projectors, program.reads_state
        self._output_width, self._is_split = program.num_observables, len(cones) > 1
        # Several cones accumulate into the same result.
        self._allocate_result = Tensor.new_zeros if self._is_split else Tensor.new_empty
        self._column_indices = [
            [np.array(indices, np.int64) for indices in cone[1:4]] for cone in cones
        ]
        self._plans: dict[tuple[FusedCircuit, bool], CpuPlan] = {}
        self._jobs: dict[tuple[torch.Size, torch.Size], KernelJob] = {}
        self._worker = compile_worker(self._precision)

    def forward(
        self, rows: Tensor, shared: Tensor, keep_states: bool
    ) -> tuple[Tensor, Tensor | None]:
        job = self._jobs.get((rows.shape, shared.shape)) or self._build_job(rows, shared)
        outputs = self._allocate_result(rows, job.output_shape)
        states = (
            rows.new_empty(job.saved_float_count) if keep_states and job.saved_float_count else None
        )
        states_address = 0 if states is None else states.data_ptr()
        job.run(0, rows, shared.data_ptr(), outputs.data_ptr(), states_address, 0, 0)
        outputs = outputs.sum(0) if job.sums_outputs else outputs
        return outputs.clamp_(0, 1) if self._sums_parities else outputs, states

    def backward(
        self,
        rows: Tensor,
        shared: Tensor,
        states: Tensor | None,
        grad_output: Tensor,
        needs_row_grad: bool,
        needs_shared_grad: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        job = self._jobs.get((rows.shape, shared.shape)) or self._build_job(rows, shared)
        grad_rows = self._allocate_result(rows, job.row_shape) if needs_row_grad else None
        grad_shared = self._allocate_result(rows, job.shared_shape) if needs_shared_grad else None
        job.run(
            needs_row_grad * ROWS + needs_shared_grad * SHARED,
            rows,
            shared.data_ptr(),
            grad_output.data_ptr(),
            0 if states is None else states.data_ptr(),
            0 if grad_rows is None else grad_rows.data_ptr(),
            0 if grad_shared is None else grad_shared.data_ptr(),
        )
        return (
            grad_rows.sum(0) if job.sums_rows and grad_rows is not None else grad_rows,
            grad_shared.sum(-2) if job.sums_shared and grad_shared is not None else grad_shared,
        )

    def get_plans(self, row_count: int) -> list[CpuPlan]:
        """Return the plan of each cone for a group of `row_count` rows."""
        fills_lanes = 4 * row_count >= 3 * self._lanes * -(-row_count // self._lanes)
        return [
            self._get_plan(cone, has_rows_in_lanes(cone.fused, fills_lanes)) for cone in self._cones
        ]

    def _get_plan(self, cone: LightCone, rows_in_lanes: bool) -> CpuPlan:
        graph = get_propagation_graph(cone.fused)
        key = cone.fused, rows_in_lanes or graph is not None
        if key not in self._plans:
            plan = (
                StatevectorPlan(
                    cone, self._projectors, self._reads_state, self._precision, rows_in_lanes
                )
                if graph is None
                else PropagationPlan(cone, graph, self._precision)
            )
            # Another thread's plan may be running already, and the kernels hold only its address.
            self._plans.setdefault(key, plan)
        return self._plans[key]

    def _build_job(self, rows: Tensor, shared: Tensor) -> KernelJob:
        if len(self._jobs) >= _MAX_CACHED_JOBS:
            self._jobs.clear()
        plans = self.get_plans(get_batch_shape(rows, shared)[1])
        column_addresses = [
            [indices.ctypes.data * self._is_split for indices in cone_indices]
            for cone_indices in self._column_indices
        ]
        job = KernelJob(
            self._worker,
            plans,
            column_addresses,
            rows,
            shared,
            self._output_width,
            self._max_states,
        )
        return self._jobs.setdefault((rows.shape, shared.shape), job)
