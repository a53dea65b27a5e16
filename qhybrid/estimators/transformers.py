"""Transformers from images to rows of features."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
from torch import nn

from qhybrid.data.images.pixels import to_channels_first
from qhybrid.estimators.arguments import RandomState, create_model_spec, generate_seed
from qhybrid.estimators.saving import SavedEstimator
from qhybrid.models import infer, quanvolution
from qhybrid.models.autoencoder import Code
from qhybrid.models.build import resolve_patch_circuit
from qhybrid.nn import use_backend
from qhybrid.program.backend import Backend
from qhybrid.program.qnn import QNN
from qhybrid.training.preparation.preprocessing import (
    create_autoencoder_spec,
    fit_autoencoder,
    fit_intensity_scaler,
)


class _ImageTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, SavedEstimator):
    """Takes images `(n, H, W)`, `(n, channels, H, W)` or `(n, H, W, channels)`, or rows.

    Rows are reshaped to `image_shape`: by default a square if possible, else `(1, length)`.
    """

    image_shape: tuple[int, ...] | None
    n_features_out_: int

    @property
    def _n_features_out(self) -> int:
        return self.n_features_out_

    def _validate_images(self, X: Any, *, reset: bool) -> np.ndarray:
        shape = self.image_shape
        if not reset:
            check_is_fitted(self, "model_")
        values = check_array(X, allow_nd=True, dtype=np.float64, estimator=self, input_name="X")
        if values.ndim > 2:
            shape, X = values.shape[1:], values.reshape(len(values), -1)
        validate_data(self, X, reset=reset, skip_check_array=True)
        size = values[0].size
        if reset:
            side = math.isqrt(size)
            self.sample_shape_ = tuple(shape or ((side, side) if side**2 == size else (1, size)))
        if math.prod(self.sample_shape_) != size or len(self.sample_shape_) not in (2, 3):
            raise ValueError(
                f"image_shape must have 2 or 3 axes and {size} values, as the samples of X do; "
                f"got {self.sample_shape_}"
            )
        if values.ndim > 2 and shape != self.sample_shape_:
            raise ValueError(
                f"X must hold images of shape {self.sample_shape_}, as in fit; got {shape}"
            )
        return to_channels_first(values.reshape(-1, *self.sample_shape_))


class QuanvolutionTransformer(_ImageTransformer):
    """Transforms images to the flattened feature maps of a fixed, random quantum filter.

    `fit` learns the range of the pixels. A sample is an image with 2 or 3 axes, or a flat row.

    Args:
        circuit: A library name, with options as in `"alam_filter:ansatz=14"`, or a QNN.
        kernel_size: The side of a patch. Default: 4 for grayscale images from 14 pixels, else 2.
        stride: The step between patches. Default: `kernel_size`.
        filters: The number of copies of the circuit, each with independent random weights.
        num_qubits: The width of a library circuit.
        layers: The depth of a library circuit.
        image_shape: The shape that flat rows are reshaped to. Default: a square.
        backend: Where the circuit runs. Default: the exact engine.
        random_state: Seeds the weights.

    Attributes:
        model_: The torch module from images to feature maps.
        output_shape_: `(channels, rows, columns)` of the feature maps.
    """

    def __init__(
        self,
        circuit: str | QNN | None = None,
        *,
        kernel_size: int | None = None,
        stride: int | None = None,
        filters: int = 1,
        num_qubits: int | None = None,
        layers: int | None = None,
        image_shape: tuple[int, ...] | None = None,
        backend: Backend | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.circuit = circuit
        self.kernel_size = kernel_size
        self.stride = stride
        self.filters = filters
        self.num_qubits = num_qubits
        self.layers = layers
        self.image_shape = image_shape
        self.backend = backend
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Initialize the filter, and learn the range of the pixels.

        Args:
            X: The training images.
            y: Ignored.
        """
        images = self._validate_images(X, reset=True)
        sizes = {"kernel_size": self.kernel_size, "stride": self.stride, "filters": self.filters}
        spec, qnn = create_model_spec(
            self.circuit, qubits=self.num_qubits, layers=self.layers, **sizes
        )
        kernel_size, qnn = resolve_patch_circuit(spec, "quanv", images.shape[1:], qnn)
        filter_layers, self.output_shape_ = quanvolution(
            images.shape[1:],
            qnn,
            kernel_size=kernel_size,
            stride=spec.stride,
            filters=spec.filters,
            trainable=False,
            seed=generate_seed(self.random_state),
        )
        self.model_ = fit_intensity_scaler(images).extend(filter_layers).double()
        self.n_features_out_ = math.prod(self.output_shape_)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Compute the feature maps, flattened to one row for each image.

        Args:
            X: Images of the shape seen in `fit`.
        """
        images = self._validate_images(X, reset=False)
        with use_backend(self.model_, self.backend):
            return infer(self.model_, images).reshape(len(images), -1)


class AutoencoderTransformer(_ImageTransformer):
    """Transforms images to the latent codes of `qhybrid.models.autoencoder`.

    Takes images as `QuanvolutionTransformer` does.

    Args:
        n_components: The dimension of the latent code.
        code: "normalised", "sum-to-one" or "plain".
        image_shape: The shape that flat rows are reshaped to. Default: a square.
        max_iter: The number of epochs.
        batch_size: The maximum number of images per step.
        learning_rate: Adam's learning rate.
        random_state: Seeds the weights and the batches.

    Attributes:
        model_: The torch module from images to codes.
        decoder_: The torch module from codes to pixel intensities in [0, 1].
        loss_curve_: The mean squared error of each epoch.
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        code: Code = "normalised",
        image_shape: tuple[int, ...] | None = None,
        max_iter: int = 30,
        batch_size: int = 50,
        learning_rate: float = 1e-3,
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.code = code
        self.image_shape = image_shape
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Train the autoencoder.

        Args:
            X: The training images.
            y: Ignored.
        """
        images = self._validate_images(X, reset=True).astype(np.float32)
        training = create_autoencoder_spec(
            generate_seed(self.random_state),
            epochs=self.max_iter,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
        )
        scaler = fit_intensity_scaler(images)
        (encoder, decoder), history = fit_autoencoder(
            scaler, images, self.n_components, self.code, training
        )
        # In float64 a code does not depend on which other images share its batch.
        self.model_, self.decoder_ = nn.Sequential(scaler, encoder).double(), decoder.double()
        self.pixel_range_ = float(images.min()), float(images.max())
        self.loss_curve_, self.n_iter_ = [record["loss"] for record in history], len(history)
        self.n_features_out_ = self.n_components
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Encode images to codes `(n, n_components)`.

        Args:
            X: Images of the shape seen in `fit`.
        """
        images = self._validate_images(X, reset=False)
        return infer(self.model_, images)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Decode codes to images, flattened to rows, in the pixel range seen in `fit`.

        Args:
            X: Codes, `(n, n_components)`.
        """
        check_is_fitted(self, "model_")
        codes = check_array(X, dtype=np.float64)
        if codes.shape[1] != self.n_features_out_:
            raise ValueError(f"X must have {self.n_features_out_} columns, got {codes.shape[1]}")
        intensities = infer(self.decoder_, codes, batch_size=256)
        if len(self.sample_shape_) == 3 and intensities.shape[1:] != self.sample_shape_:
            intensities = intensities.transpose(0, 2, 3, 1)
        min_pixel, max_pixel = self.pixel_range_
        return min_pixel + (max_pixel - min_pixel) * intensities.reshape(len(codes), -1)
