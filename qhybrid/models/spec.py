"""The `[model]` table of a settings file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from qhybrid.circuits.loading import parse_options
from qhybrid.files.stored_names import stored_as
from qhybrid.spec import Spec, SpecPath, locate

Kind = Literal["quanv", "qccnn", "hybrid", "qnn", "cnn", "mlp", "linear", "random-dense"]
Reducer = Literal["pca", "autoencoder", "pretrained"]

_MAX_STATEVECTOR_QUBITS = 30
_Size = Annotated[int, Field(ge=1, le=4096)]
_CIRCUIT_KEYS = {"circuit", "circuit_options", "inputs", "qubits", "layers", "frozen"}
_PATCH_KEYS = {"kernel_size", "stride", "filters", "pool", "hidden", "head"}
_REDUCER_KEYS = {"reducer", "components", "code", "backbone"}
_KEYS_BY_KIND = {
    "quanv": _CIRCUIT_KEYS | _PATCH_KEYS,
    "qccnn": _CIRCUIT_KEYS | _PATCH_KEYS,
    "hybrid": _CIRCUIT_KEYS | _REDUCER_KEYS,
    "qnn": _CIRCUIT_KEYS | _REDUCER_KEYS,
    "cnn": {"kernel_size", "layers", "bias"},
    "mlp": _REDUCER_KEYS | {"hidden"},
    "linear": _REDUCER_KEYS,
    "random-dense": _REDUCER_KEYS,
}


@stored_as("ModelSpec")
class ModelSpec(Spec):
    """The network to build, or the model `file` to start from. The manual explains each key.

    A key that is None is resolved from the data. `suit_model` fills it in, so that the fingerprint
    of the resolved spec distinguishes the current defaults from earlier ones.
    """

    kind: Kind | None = None
    file: SpecPath | None = None
    circuit: str | None = None
    circuit_options: dict[str, Any] = Field(default_factory=dict)
    inputs: str | None = None
    qubits: _Size | None = None
    layers: _Size | None = None
    frozen: bool = False
    kernel_size: Annotated[int, Field(ge=1, le=32)] | None = None
    stride: _Size | None = None
    filters: _Size = 1
    pool: _Size | None = None
    hidden: tuple[_Size, ...] | None = None
    head: Literal["peaks", "dense"] | None = None
    bias: bool = True
    reducer: Reducer | None = None
    components: _Size | None = None
    code: Literal["normalised", "sum-to-one", "plain"] = "normalised"
    backbone: str | None = Field(default=None, min_length=1)
    start: Literal["suited", "random"] | None = None

    @field_validator("circuit")
    @classmethod
    def _locate_circuit(cls, circuit: str | None, info: ValidationInfo) -> str | None:
        is_file = circuit is not None and Path(circuit).suffix and "=" not in circuit
        return str(locate(Path(str(circuit)), info)) if is_file else circuit

    @field_validator("backbone")
    @classmethod
    def _locate_backbone(cls, backbone: str | None, info: ValidationInfo) -> str | None:
        """Make a directory absolute, so that the model loads from any working directory."""
        directory = backbone and locate(Path(backbone), info)
        return str(directory) if directory and directory.is_dir() else backbone

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.backbone is not None and self.reducer != "pretrained":
            raise ValueError(f'backbone needs reducer = "pretrained", got {self.reducer!r}')
        if self.head == "peaks" and (self.pool or self.hidden is not None):
            raise ValueError('pool and hidden need head = "dense", got head = "peaks"')
        if self.file is not None:
            self._check_keys({"file"}, "a model from a file")
        elif self.kind is not None:
            self.check_kind(self.kind)
        return self

    def options_for(self, source: str) -> dict[str, Any]:
        """Return the circuit options that the user set.

        Args:
            source: A library name with optional inline options, or the absolute path of a file.
        """
        sizes = {"num_qubits": self.qubits, "layers": self.layers}
        inline = {} if Path(source).is_absolute() else parse_options([source.partition(":")[2]])
        return {k: v for k, v in sizes.items() if v is not None} | self.circuit_options | inline

    @property
    def wide_qubits(self) -> int | None:
        """The user's qubit count, if too large for a statevector. None for a patch circuit."""
        patch_keys = self.model_dump(include=_PATCH_KEYS, exclude_defaults=True)
        if patch_keys or self.kind in ("quanv", "qccnn"):
            return None
        width = str(self.options_for(self.circuit or "").get("num_qubits"))
        return int(width) if width.isdecimal() and int(width) > _MAX_STATEVECTOR_QUBITS else None

    def check_kind(self, kind: Kind) -> None:
        """Raise `ValueError` for settings that would have no effect.

        Args:
            kind: The resolved kind of the model.
        """
        self._check_keys(_KEYS_BY_KIND[kind] | {"kind"}, f"a model of kind {kind!r}")

    def _check_keys(self, allowed: set[str], model_description: str) -> None:
        always_apply = {"start", "head"} if self.head == "dense" else {"start"}
        explicit_settings = self.model_dump(exclude=always_apply, exclude_defaults=True)
        if unused := [key for key in explicit_settings if key not in allowed]:
            raise ValueError(f"{', '.join(unused)} does not apply to {model_description}")
