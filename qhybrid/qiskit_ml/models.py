"""The drop-in VQC and VQR."""

import copy
from functools import partial, wraps
from inspect import signature
from typing import Any, ClassVar, NoReturn, Self

import dill
import numpy as np
from qiskit_machine_learning import QiskitMachineLearningError, algorithms
from qiskit_machine_learning.algorithms import ObjectiveFunction
from qiskit_machine_learning.optimizers import GradientDescent, OptimizerResult, SciPyOptimizer

from qhybrid.files.atomic import write_atomically
from qhybrid.qiskit_ml.callbacks import ReportingObjective, attach_callback, takes_weights_and_loss
from qhybrid.qiskit_ml.code_objects import ModelUnpickler
from qhybrid.qiskit_ml.conversion import convert_network


class _DropInModel(algorithms.TrainableModel):
    """A model of the class `_stock_class` whose network is replaced by qhybrid's drop-in."""

    _stock_class: ClassVar[Any]
    _neural_network: Any
    _optimizer: Any
    feature_map: Any
    ansatz: Any

    def __init__(self, *arguments: Any, **options: Any) -> None:
        optimizer = (
            signature(self._stock_class).bind(*arguments, **options).arguments.get("optimizer")
        )
        optimizer_callback = getattr(optimizer, "callback", None)
        super().__init__(*arguments, **options)
        # The stock constructor overwrites the optimizer's callback with the model's.
        if hasattr(self._optimizer, "callback"):
            self._optimizer.callback = optimizer_callback
        self._replace_network()

    def __getstate__(self) -> dict[str, Any]:
        if not isinstance(self._optimizer, GradientDescent):
            return vars(self)
        # Its state holds a generator, which cannot be pickled. Each `fit` creates a new state.
        optimizer: Any = copy.copy(self._optimizer)
        optimizer.state = None
        return vars(self) | {"_optimizer": optimizer}

    def to_dill(self, file_name: str) -> None:
        """Save the model. If that fails, an existing file is left unchanged.

        Args:
            file_name: The path to write.
        """
        with write_atomically(file_name) as file:
            dill.dump(self, file)

    @classmethod
    def from_dill(cls, file_name: str) -> Self:
        """Load a model that this class or the stock one saved. The file can run code.

        Args:
            file_name: A file written by `to_dill`.
        """
        with open(file_name, "rb") as file:
            model = ModelUnpickler(file).load()
        if not isinstance(model, cls._stock_class):
            raise TypeError(f"{file_name} holds a {type(model).__name__}, not a {cls.__name__}")
        if type(model) is cls._stock_class:
            model.__class__ = cls
            model._replace_network()
        if model.callback and getattr(model.optimizer, "callback", None) is model.callback:
            model.optimizer.callback = None
        return model

    def _replace_network(self) -> None:
        self._neural_network = convert_network(self._neural_network)
        self._neural_network._track_modifications(feature_map=self.feature_map, ansatz=self.ansatz)

    def _minimize(self, function: Any) -> OptimizerResult:
        optimizer, callback = self._optimizer, self._callback
        if isinstance(optimizer, SciPyOptimizer):
            return super()._minimize(function)
        if callback and hasattr(optimizer, "callback") and not takes_weights_and_loss(callback):
            with attach_callback(optimizer, callback):
                return super()._minimize(ReportingObjective(function, None))
        return super()._minimize(ReportingObjective(function, callback))


class VQC(_DropInModel, algorithms.VQC):
    """Qiskit Machine Learning's `VQC`, with the same arguments, around a `qh.SamplerQNN`.

    Its `sampler` may also be a qhybrid backend. The default `interpret` is the outcome modulo the
    number of classes; the stock one is modulo 2, and so never predicts a third class. Before `fit`,
    the network therefore needs `output_shape`.
    """

    _stock_class = algorithms.VQC
    _default_interpret: Any = None

    @wraps(algorithms.VQC.__init__, assigned=["__doc__"])  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if (interpret := options.get("interpret")) is not None:
            # Without an output_shape, the stock class ignores a given interpret.
            self.interpret = interpret
        elif options.get("output_shape") is None:
            self._default_interpret, interpret = self.interpret, _raise_unknown_class_count
        self._neural_network.set_interpret(interpret or self.interpret, self.output_shape)

    def _get_interpret(self, num_classes: int) -> Any:
        # Unlike the stock local function, pickle can store this.
        return partial(_get_class_index, num_classes)

    def _create_objective(self, X: np.ndarray, y: np.ndarray) -> ObjectiveFunction:
        # Keep an `interpret` that the user or a subclass has assigned since construction.
        if self.interpret is self._default_interpret:
            self.output_shape = class_count = y.shape[1]
            self.interpret = self._default_interpret = self._get_interpret(class_count)
            self._neural_network.set_interpret(self.interpret, class_count)
        return super()._create_objective(X, y)


def _get_class_index(num_classes: int, outcome: int) -> int:
    return outcome % num_classes


def _raise_unknown_class_count(outcome: int) -> NoReturn:
    raise QiskitMachineLearningError(
        "this VQC is not fitted and has output_shape=None, so its number of classes is unknown. "
        "Pass output_shape: the number of classes that the weights were trained on, or 2 for "
        "weights from Qiskit Machine Learning's VQC"
    )


class VQR(_DropInModel, algorithms.VQR):
    """Qiskit Machine Learning's `VQR`, with the same arguments, around a `qh.EstimatorQNN`.

    Its `estimator` may also be a qhybrid backend.
    """

    _stock_class = algorithms.VQR

    @wraps(algorithms.VQR.__init__, assigned=["__doc__"])  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)

    def _replace_network(self) -> None:
        # The stock class has laid out the observable, so `convert_network` must not do it again.
        self._neural_network.gradient._pass_manager = None
        super()._replace_network()
        # Nothing reads this second reference, which would carry credentials into a saved file.
        self._estimator = None
