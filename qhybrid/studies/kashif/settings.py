"""The settings of the Kashif study. The defaults are the paper's."""

from typing import Annotated, Literal

from pydantic import Field

from qhybrid.data import DataSpec
from qhybrid.files.stored_names import stored_as
from qhybrid.spec import Spec
from qhybrid.training import TrainingSpec

Family = Literal["classical", "bel", "sel"]


@stored_as("Protocol")
class Protocol(Spec):
    """The training settings and the pass criterion of the threshold search.

    Attributes:
        threshold: A candidate passes if its best training and validation accuracies, averaged over
            the runs, both reach this value.
        runs: The number of training runs of each candidate.
        repetitions: The number of independent searches.
        training: The training settings. Their `seed` determines all initial weights and batches.
    """

    threshold: float = Field(default=0.9, gt=0, le=1)
    runs: int = Field(default=5, ge=1, le=100)
    repetitions: int = Field(default=5, ge=1, le=100)
    training: TrainingSpec = TrainingSpec(
        epochs=100, batch_size=8, learning_rate=0.001, schedule="constant"
    )


class Settings(Spec):
    """The complexity levels, the candidates and the protocol.

    Without `data`, `features` are the feature counts of the spiral, by default 10 to 110. With
    `data`, they are numbers of principal components, by default one level with all features.
    """

    data: DataSpec | None = None
    features: tuple[Annotated[int, Field(ge=2, le=10_000)], ...] = ()
    families: tuple[Family, ...] = Field(default=("classical", "bel", "sel"), min_length=1)
    widths: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(
        default=(2, 4, 6, 8, 10), min_length=1, max_length=10
    )
    max_depth: int = Field(default=3, ge=1, le=4)
    qubits: tuple[Annotated[int, Field(ge=1, le=20)], ...] = Field(default=(3, 4, 5), min_length=1)
    layers: tuple[Annotated[int, Field(ge=1, le=100)], ...] = Field(
        default=tuple(range(1, 11)), min_length=1
    )
    protocol: Protocol = Protocol()


QUICK = Settings(
    features=(10, 40, 110),
    widths=(4, 10),
    max_depth=2,
    qubits=(3, 4),
    layers=(1, 2, 4),
    protocol=Protocol(
        runs=2,
        repetitions=2,
        training=TrainingSpec(epochs=25, batch_size=16, learning_rate=0.01, schedule="constant"),
    ),
)
