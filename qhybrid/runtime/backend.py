"""The backend for IBM devices and their models."""

import math
import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from numbers import Integral, Real
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from qiskit.providers import BackendV2
from qiskit_ibm_runtime import QiskitRuntimeService

from qhybrid.devices import catalog
from qhybrid.devices.calibration import Chip, serialize_device_model
from qhybrid.devices.model_state import ModelState
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.stored_names import encode_record
from qhybrid.program import Program
from qhybrid.program.backend import Backend
from qhybrid.program.capabilities import Capabilities, RequestPolicy
from qhybrid.program.terms import get_parent_program
from qhybrid.runtime.cost import Cost, Limits
from qhybrid.runtime.execution.budget import Budget, add_safety_margin
from qhybrid.runtime.execution.dispatcher import Detached, Dispatcher, check_orphaned_jobs
from qhybrid.runtime.execution.ibm_transport import IBMTransport
from qhybrid.runtime.execution.job_tracker import JobTracker
from qhybrid.runtime.execution.transport import JobTransport, LocalTransport
from qhybrid.runtime.journal.database import Journal
from qhybrid.runtime.journal.delayed_requests import add_delays_to_key
from qhybrid.runtime.journal.records import RequestKey
from qhybrid.runtime.journal.request_keys import (
    RequestCounter,
    RunArguments,
    RunSettings,
    list_submitted_chunks,
)
from qhybrid.runtime.journal.run_directory import JournalDirectory
from qhybrid.runtime.layout import Layout, build_layout, supports_tiling
from qhybrid.runtime.mitigation.options import Mitigation
from qhybrid.runtime.planning.job_plan import JobPlan

if TYPE_CHECKING:
    from qhybrid.runtime.emulation.emulator import DeviceEmulator

_MODES = ("job", "batch", "session")
_MITIGATIONS = ("auto", "calibrated", "none")
_DECOUPLING_SEQUENCES = ("XX", "XpXm", "XY4")


class Runtime(Backend):
    """Runs circuits on an IBM device, or on a local model of one, with a minimum of executions.

    Inside `with runtime:` all requests share one batch or session.

    Args:
        device: A name (`"fake_fez"`, `"ibm_fez"`, `"least_busy"`) or a `BackendV2`.
        service: The service that provides real devices. Default: Qiskit's saved account or its
            environment variables.
        shots: The shots per row.
        mode: `"job"`, `"batch"` or `"session"`. A device model has no queue, and ignores it.
        budget_seconds: The maximum QPU time of all jobs in the run directory, across restarts.
            Required on a real device.
        run_dir: The directory of the journal. Repeating the same requests in it returns the stored
            results. Default: none for a device model; for a real device, the numbered directory in
            `qhybrid-runs` that holds the same requests, or else a new one.
        pack: Whether to run different rows in parallel on disjoint qubit regions (tiles).
        seed: The seed of a device model's shots.
        instance: The IBM Cloud instance to charge, by name or CRN. Default: the account's.
        fresh: Whether to take new shots even if results are stored. An interrupted fresh run is
            still resumed.
        gap: The minimum number of idle qubits between two tiles, to reduce crosstalk.
        correct_readout: Whether to invert the readout errors in the device's calibration data.
        mitigation: `"calibrated"` applies measurement twirling, and Clifford data regression with
            calibration circuits in the same job. `"none"` leaves only `correct_readout`. `"auto"`
            is `"calibrated"`, except without `correct_readout` and in a run begun by release 0.1.
        gate_twirling: Whether to Pauli-twirl two-qubit gates, which makes their errors incoherent.
        dynamical_decoupling: The pulse sequence for idle qubits: `"XX"`, `"XpXm"` or `"XY4"`.
        resubmit_cancelled: Whether to resubmit jobs that the user has cancelled.
        detach: Whether to raise `Detached` instead of waiting for jobs.
        limits: The service's limits, if they differ from the defaults.
    """

    def __init__(
        self,
        device: str | BackendV2,
        service: QiskitRuntimeService | None = None,
        shots: int = 1024,
        mode: str = "batch",
        budget_seconds: float | None = None,
        run_dir: str | os.PathLike | None = None,
        pack: bool = True,
        seed: int | None = None,
        *,
        instance: str | None = None,
        fresh: bool = False,
        gap: int = 0,
        correct_readout: bool = True,
        mitigation: str = "auto",
        gate_twirling: bool = False,
        dynamical_decoupling: str | None = None,
        resubmit_cancelled: bool = False,
        detach: bool = False,
        limits: Limits = Limits(),  # noqa: B008
    ) -> None:
        self.is_real = catalog.is_real_device(device)
        _check_job_options(shots, mode, gap, seed, limits)
        _check_budget_seconds(budget_seconds, is_real=self.is_real)
        _check_mitigation_options(mitigation, dynamical_decoupling, correct_readout=correct_readout)
        self.mitigation, self.gate_twirling = mitigation, bool(gate_twirling)
        self.dynamical_decoupling = dynamical_decoupling
        self.shots, self.mode, self.budget_seconds = int(shots), mode, budget_seconds
        self.pack, self.seed, self.gap, self.limits = pack, seed, int(gap), limits
        self.correct_readout, self.fresh = correct_readout, fresh
        self.resubmit_cancelled, self.detach = resubmit_cancelled, detach
        self._given_name = device if isinstance(device, str) else getattr(device, "name", "")
        self._reset_state(None if run_dir is None else Path(run_dir).expanduser().absolute())
        if device == "least_busy":
            device = self._directory.peek_journal().get_real_device_name() or device
        if self.is_real and isinstance(device, str) and service is None:
            service = catalog.connect_service(instance)
        self.device = catalog.get_device(device, service)
        if self.is_real:
            catalog.check_instance(self.device, instance)

    def _reset_state(self, run_dir: Path | None) -> None:
        self._directory = JournalDirectory(
            run_dir, self._given_name if self.is_real else None, fresh=self.fresh
        )
        self._mutex = self._directory.mutex
        self._layouts: WeakKeyDictionary[Program, dict[Mitigation, Layout]] = WeakKeyDictionary()
        self._request_counter, self._stage = RequestCounter(), ""
        self._dispatcher: Dispatcher | None = None
        self._model_digest: tuple[ModelState, str] | None = None
        self._context_depth, self._has_estimated = 0, False

    @property
    def name(self) -> str:
        """The device's name."""
        return self.device.name

    @property
    def run_dir(self) -> Path | None:
        """The directory of the journal. A numbered directory is selected by the first request."""
        return self._directory.path

    @property
    def usage(self) -> Cost:
        """The cost of all submitted jobs, by reported usage or else by estimate."""
        return self._directory.peek_journal().get_usage()

    def identity(self) -> dict[str, Any]:
        """Return the settings that determine the results, for `compute_fingerprint`."""
        settings = encode_record(
            self._create_settings(self._given_name, Journal(None))._replace(stage="")
        )
        return settings | {"correct_readout": bool(self.correct_readout)}

    @property
    def _calibration_digest(self) -> str:
        if self._model_digest is None or self._model_digest[0].has_changed():
            self._model_digest = (
                ModelState(self.device),
                compute_fingerprint(serialize_device_model(self.device)),
            )
        return self._model_digest[1]

    def _create_settings(self, device: str, journal: Journal) -> RunSettings:
        # The key of a real device does not change with its calibration data.
        seed, calibration = (None, None) if self.is_real else (self.seed, self._calibration_digest)
        settings = (device, self.shots, bool(self.pack), self.gap, seed, self._stage, calibration)
        return RunSettings(*settings, self._resolve_mitigation(journal))

    def _resolve_mitigation(self, journal: Journal) -> Mitigation:
        calibrated = self.mitigation == "calibrated"
        if self.mitigation == "auto":
            calibrated = bool(self.correct_readout) and journal.get_initial_version() > 1
        return Mitigation(calibrated, self.gate_twirling, self.dynamical_decoupling)

    def groups_shifts(self) -> bool:
        """Return whether parameter shifts are grouped: not in a run begun before version 3."""
        with self._mutex:
            return self._directory.peek_journal().get_initial_version() > 2

    def get_capabilities(self) -> Capabilities:
        """Declare `estimate`, and stored results if the journal is in a directory."""
        return Capabilities(
            has_cost_estimate=True,
            stores_results=self.is_real or self.run_dir is not None,
            request_policy=RequestPolicy(self.groups_shifts),
        )

    def twin(self) -> "DeviceEmulator":
        """Create a device emulator: an engine with exact gradients that uses no quota.

        It has the same shots, tiles and mitigation as this Runtime, under a noise model from the
        device's calibration data.
        """
        from qhybrid.runtime.emulation.emulator import DeviceEmulator

        with catalog.translate_service_errors(f"cannot read the calibration of {self.name}"):
            return DeviceEmulator(
                self.device,
                self._create_settings(self.name, self._directory.peek_journal()),
                self.correct_readout,
                self.seed,
            )

    def quota_seconds(self) -> float | None:
        """Return the instance's remaining QPU seconds, or None on a device model or if unknown."""
        with catalog.translate_service_errors("cannot read the quota"):
            return catalog.fetch_quota_seconds(self.device) if self.is_real else None

    def check(self, cost: Cost) -> None:
        """Raise `BudgetError` unless a whole run fits the budget and the instance's quota.

        Args:
            cost: The estimated cost of the run from its start. The jobs in the run directory count
                as part of it, so a resumed run needs budget only for the remainder.
        """
        journal = self._directory.peek_journal()
        if estimated_seconds := journal.estimate_remaining_seconds(cost, self.name):
            required_seconds = (
                add_safety_margin(estimated_seconds) if self.is_real else estimated_seconds
            )
            Budget(self.budget_seconds, journal).require_seconds(
                estimated_seconds, required_seconds, self.quota_seconds()
            )

    def prepare(self, program: Program) -> None:
        """Transpile a Program and select its tiles, unless the layout is cached.

        Args:
            program: The gates and the observables.
        """
        self.layout(program)

    def layout(self, program: Program) -> Layout:
        """Return the native gates and the tiles of a Program.

        Args:
            program: The gates and the observables.
        """
        with (
            self._mutex,
            catalog.translate_service_errors(f"cannot read the calibration of {self.name}"),
        ):
            layouts = self._layouts.setdefault(get_parent_program(program), {})
            mitigation = self._resolve_mitigation(self._directory.peek_journal())
            if mitigation not in layouts:
                if self._dispatcher and self.mode == "session":
                    # A session would be charged for the transpilation time.
                    self._dispatcher.transport.close()
                chip, pack = Chip.of(self.device), self.pack and supports_tiling(self.device)
                layouts[mitigation] = build_layout(
                    program, chip, mitigation, pack=pack, gap=self.gap
                )
            return layouts[mitigation]

    def estimate(
        self, program: Program, angles: np.ndarray, *, bundles: np.ndarray | None = None
    ) -> Cost:
        """Estimate the cost of `run` for the same arguments, without submitting a job.

        Args:
            program: The gates and the observables.
            angles: The angles, `(rows, num_slots)`.
            bundles: `(rows,)` integer labels. Rows with the same label run on the same qubits.
        """
        call = RunArguments.validate(program, angles, bundles)
        if not len(call.angles):
            return Cost()
        with self._mutex:
            if self._directory.is_numbered and not (self.run_dir or self._has_estimated):
                # This lets `check` and `usage` include the jobs of a run that will resume.
                self._directory.follow_request(
                    self._create_request_namer(call), self._switch_journal
                )
            self._has_estimated = True
        plan = JobPlan(call, self.layout(program), self.shots, self.limits)
        plan.warn_if_too_deep()
        return plan.estimate_total_cost()

    def begin_stage(self, name: str) -> None:
        """Mark a point, such as an epoch, from which a restarted program may resume.

        Equal requests are distinguished by their occurrence count, which restarts in each stage.

        Args:
            name: The name of the stage, which becomes part of each request's key.
        """
        self._stage = name

    def run(
        self, program: Program, angles: np.ndarray, *, bundles: np.ndarray | None = None
    ) -> np.ndarray:
        """Measure a Program's observables, reusing any results that the journal holds.

        Args:
            program: The gates and the observables.
            angles: The angles, `(rows, num_slots)`.
            bundles: `(rows,)` integer labels. Rows with the same label run on the same qubits.

        Returns:
            The expectation values, `(rows, num_observables)`.

        Raises:
            BudgetError: If the jobs would exceed the budget or the instance's quota.
            JobError: If a job was rejected, failed or was cancelled.
            Detached: With `detach`, once the jobs are submitted.
        """
        call = RunArguments.validate(program, angles, bundles)
        if not len(call.angles):
            return np.empty((0, program.num_observables))
        with self._mutex, self:
            self.prepare(program)
            # After its first submission, a run stays in its directory and under that budget.
            has_spent = self._dispatcher is not None and self._dispatcher.has_submitted
            directory_selection = (
                self._directory.select_numbered(
                    self._create_request_namer(call), self._switch_journal, self._check_abandoned
                )
                if self._directory.is_numbered and not has_spent
                else nullcontext()
            )
            with directory_selection:
                journal = self._directory.acquire_journal()
                setup = self._create_settings(self.name, journal)
                request = add_delays_to_key(
                    self._request_counter.compute_key(call, setup), program, journal
                )
                layout = self._directory.record_request(request, self.layout(program))
            plan = JobPlan(
                call,
                layout,
                self.shots,
                self.limits,
                list_submitted_chunks(request, journal),
                request.name,
            )
            # Sampled per request, so that forked processes do not share it.
            entropy = np.random.SeedSequence(self.seed).entropy
            chunks = plan.create_chunks(request, self.device, entropy, self.correct_readout)
            self._get_dispatcher(journal).run(chunks, Budget(self.budget_seconds, journal))
            self._request_counter.record_call(call, setup)
            if self.run_dir is None:
                journal.delete_results()
            return plan.gather_values()

    def _create_request_namer(self, call: RunArguments) -> Callable[[Journal], RequestKey]:
        """Create a function that returns the key under which a journal would hold `call`."""
        name_request = cache(partial(self._request_counter.compute_key, call))
        return lambda journal: add_delays_to_key(
            name_request(self._create_settings(self._get_device_name(journal), journal)),
            call.program,
            journal,
        )

    def _get_device_name(self, journal: Journal) -> str:
        # A resumed run stays on the device that has its jobs.
        return (self._given_name == "least_busy" and journal.get_real_device_name()) or self.name

    def _switch_journal(self, journal: Journal | None) -> None:
        """Close the dispatcher of the current journal, and switch to the device of `journal`."""
        if self._dispatcher:
            self._dispatcher.transport.close()
        self._dispatcher = None
        if journal and (device_name := self._get_device_name(journal)) != self.name:
            self.device = catalog.get_device(device_name, self.device.service)
            self._layouts.clear()

    def _check_abandoned(self, journal: Journal) -> None:
        check_orphaned_jobs(
            journal, JobTracker(journal, self._create_transport(journal), self.limits)
        )

    def _create_transport(self, journal: Journal) -> JobTransport:
        if not self.is_real:
            return LocalTransport(self.device)
        return IBMTransport(self.device.service, journal, self.limits, self.device, self.mode)

    def _get_dispatcher(self, journal: Journal) -> Dispatcher:
        self._dispatcher = self._dispatcher or Dispatcher(
            journal,
            self._create_transport(journal),
            self.limits,
            self.name,
            self.resubmit_cancelled,
            self.detach,
        )
        return self._dispatcher

    def __enter__(self) -> Self:
        with self._mutex:
            self._context_depth += 1
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._mutex:
            self._context_depth -= 1
            try:
                if self._dispatcher and (error or not self._context_depth):
                    is_aborted = error is not None and not isinstance(error, Detached)
                    self._dispatcher.transport.close(cancel=is_aborted)
            finally:
                if not self._context_depth:
                    self._directory.release(finished=error is None)

    def __deepcopy__(self, memo: dict) -> Self:
        """Return `self`, so that copies of a network share one budget and one journal."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        if self.is_real:
            raise TypeError(
                f"a Runtime on {self.name} holds your credentials, so it cannot be pickled. "
                "Save the model outside use_backend, or with qhybrid.save"
            )
        settings = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return settings | {"run_dir": self.run_dir, "_given_name": self._given_name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        run_dir = state.pop("run_dir")
        vars(self).update(state)
        self._reset_state(run_dir)

    def __repr__(self) -> str:
        return f"Runtime({self.name!r}, shots={self.shots}, mode={self.mode!r})"


def _check_job_options(shots: int, mode: str, gap: int, seed: int | None, limits: Limits) -> None:
    """Validate `shots` against `limits`, and `mode`, `gap` and `seed`."""
    if not isinstance(shots, Integral) or not 1 <= shots <= limits.executions:
        raise ValueError(f"shots must be an integer from 1 to {limits.executions:,}, got {shots!r}")
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(_MODES)}; got {mode!r}")
    if not isinstance(gap, Integral) or gap < 0:
        raise ValueError(f"gap must be an integer of at least 0, got {gap!r}")
    if seed is not None and (not isinstance(seed, Integral) or seed < 0):
        raise ValueError(f"seed must be an integer of at least 0, got {seed!r}")


def _check_budget_seconds(budget_seconds: float | None, *, is_real: bool) -> None:
    """Require a positive `budget_seconds`. It may be None unless the device `is_real`."""
    if budget_seconds is None:
        if is_real:
            raise ValueError(
                "a real device needs budget_seconds or --budget-seconds, the maximum QPU time to "
                "spend; got None"
            )
    elif not isinstance(budget_seconds, Real) or not 0 < budget_seconds < math.inf:
        raise ValueError(f"budget_seconds must be a positive number, got {budget_seconds!r}")


def _check_mitigation_options(
    mitigation: str, sequence: str | None, *, correct_readout: bool
) -> None:
    """Validate `mitigation`, the decoupling `sequence`, and consistency with `correct_readout`."""
    if mitigation not in _MITIGATIONS:
        raise ValueError(f"mitigation must be one of {', '.join(_MITIGATIONS)}; got {mitigation!r}")
    if sequence not in (None, *_DECOUPLING_SEQUENCES):
        raise ValueError(
            f"dynamical_decoupling must be None or one of {', '.join(_DECOUPLING_SEQUENCES)}; "
            f"got {sequence!r}"
        )
    if mitigation == "calibrated" and not correct_readout:
        raise ValueError(
            "mitigation='calibrated' includes readout correction, but got "
            f"correct_readout={correct_readout!r}; leave correct_readout on"
        )
