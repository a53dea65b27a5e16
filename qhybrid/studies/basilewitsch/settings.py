"""The settings of the Basilewitsch study, and its three presets."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from qhybrid.data.schema import Label
from qhybrid.data.spec import HeightAndWidth
from qhybrid.spec import Spec, SpecPath


def _sort_unique(values: tuple) -> tuple:
    return tuple(sorted(set(values)))


_SORTED_SET = Field(min_length=1), AfterValidator(_sort_unique)
# Each class has N / 10 validation samples, so N must be a multiple of 10.
_Sizes = Annotated[
    tuple[Annotated[int, Field(ge=10, le=100_000, multiple_of=10)], ...], *_SORTED_SET
]
_Dimensions = Annotated[tuple[Annotated[int, Field(ge=2, le=256)], ...], *_SORTED_SET]
_Kernels = Annotated[tuple[Literal[2, 3], ...], *_SORTED_SET]
_Layers = Annotated[tuple[Annotated[int, Field(ge=1, le=20)], ...], *_SORTED_SET]


class Settings(Spec):
    """The settings of the study. The defaults are the paper's.

    Attributes:
        data: "hypercube", "mnist", "digits", "elpv-clear", "elpv", or paths of labeled images.
        classes: The two classes to use, if your own images have more.
        starts: The number of restarts of each model, from different initial weights.
        sizes: The sample counts N of method 1.
        quantum_sizes: The `sizes` at which quantum networks are also trained on images.
        max_qubits: The maximum qubit count. Without it, quantum networks run up to 8 features.
        models: The number of random networks of each family, for each data set.
        convolution_sizes: The sample counts N of method 2.
        kernels: The filter sizes for handwritten digits.
        industrial_kernels: The filter sizes for all other images.
    """

    methods: Annotated[tuple[Literal[1, 2], ...], *_SORTED_SET] = (1, 2)
    data: tuple[str, ...] = Field(("hypercube", "mnist", "elpv-clear"), min_length=1)
    data_dir: SpecPath | None = None
    classes: tuple[Label, Label] | None = None
    image_size: HeightAndWidth | None = None
    starts: int = Field(10, ge=1, le=1000)
    epochs: int = Field(100, ge=1)
    seed: int = Field(0, ge=0, lt=2**32)

    reducers: Annotated[tuple[Literal["cae", "pca"], ...], *_SORTED_SET] = ("cae", "pca")
    autoencoder_steps: int = Field(1500, ge=1)
    dimensions: _Dimensions = (2, 4, 8, 16, 32, 64)
    sizes: _Sizes = (200, 500, 1000, 2000)
    quantum_sizes: _Sizes = (200, 500)
    max_qubits: int | None = Field(None, ge=2, le=16)
    models: int = Field(50, ge=1, le=10_000)
    literature_layers: _Layers = (1, 2, 3, 4)

    convolution_sizes: _Sizes = (50, 100, 200, 300, 400, 500)
    kernels: _Kernels = (2, 3)
    industrial_kernels: _Kernels = (2, 3)
    convolution_layers: _Layers = (1, 2, 3)


PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "laptop": {
        "dimensions": (2, 4, 8),
        "sizes": (200, 500),
        "quantum_sizes": (500,),
        "convolution_sizes": (100, 200, 500),
        "kernels": (2,),
        "industrial_kernels": (2,),
    },
    "quick": {
        "data": ("hypercube", "digits"),
        "starts": 3,
        "epochs": 20,
        "autoencoder_steps": 60,
        "dimensions": (2, 4),
        "sizes": (100,),
        "quantum_sizes": (100,),
        "models": 5,
        "literature_layers": (1, 2),
        "convolution_sizes": (50, 100),
        "kernels": (2,),
        "industrial_kernels": (2,),
        "convolution_layers": (1, 2),
    },
}
