"""The layout of a `PropagationGraph` for the CPU kernels.

The "state" has one real vector per node, with one row per lane. A step is a gate of one rotation,
whose `partner` is its first node and whose integers are its nodes. One readout follows, in which
each Pauli's `entry` is its node.
"""

from itertools import chain

import numpy as np

from qhybrid.engine.compiler.fusion import ROWS, compute_rotation_column_mask
from qhybrid.engine.compiler.partitioning import LightCone
from qhybrid.engine.compiler.pauli_propagation import ZERO_NODE, PropagationGraph
from qhybrid.engine.cpu import records
from qhybrid.engine.cpu.base_plan import CpuPlan


class PropagationPlan(CpuPlan):
    """The plan of a cone that is simulated by Pauli propagation."""

    def __init__(self, cone: LightCone, graph: PropagationGraph, dtype: np.dtype) -> None:
        super().__init__(cone, dtype, rows_in_lanes=True)
        first_node = ZERO_NODE + 1
        for rotation, nodes in graph.steps:
            self._add_rotation(rotation, 0, 0, readout=False)
            self._append_gate(
                1,
                compute_rotation_column_mask([rotation]),
                partner=first_node,
                num_nodes=len(nodes),
            )
            self._integers += chain.from_iterable(nodes)
            first_node += len(nodes)
        for pauli, sign, node in graph.readouts:
            terms = tuple(term._replace(factor=sign * term.factor) for term in pauli.terms)
            self._add_rotation(pauli._replace(terms=terms), node, 0, readout=True)
        self._append_gate(len(graph.readouts), ROWS)
        self.stages.append(records.StageRecord(0, len(self.gates), 0, 0, 0, True))
        self.work += 50 * len(self.gates) + 4 * graph.num_nodes
        self._pack_records(graph.num_nodes, len(graph.steps))

    def _append_gate(self, num_rotations: int, column_mask: int, **fields: int) -> None:
        end = len(self._rotations)
        self.gates.append(
            records.GateRecord(
                axes=int(records.PROPAGATION),
                column_mask=column_mask,
                first_rotation=end - num_rotations,
                end_rotation=end,
                steps=len(self._integers),
                **fields,
            )
        )
