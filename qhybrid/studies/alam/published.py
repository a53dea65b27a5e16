"""Tables I to III of Alam, Kundu, Topaloglu and Ghosh (ICCAD 2021)."""

SET_NAMES = ("mnist_179", "mnist_246", "mnist_358", "fashion_012", "fashion_345", "fashion_678")
ALL_DIGITS = "mnist_all"
METRICS = ("training_loss", "validation_loss", "training_accuracy", "validation_accuracy")

_COLUMNS = {
    (1, "frozen"): [
        (0.3717, 0.5537, 0.8416, 0.7830),
        (0.3562, 0.4607, 0.8733, 0.8333),
        (0.6577, 0.8453, 0.6916, 0.6350),
        (0.1149, 0.4213, 0.9533, 0.8833),
        (0.1416, 0.2788, 0.9433, 0.8983),
        (0.2626, 0.4434, 0.8950, 0.8450),
    ],
    (1, "trainable"): [
        (0.3881, 0.5338, 0.8500, 0.7733),
        (0.2684, 0.4879, 0.9100, 0.8583),
        (0.6825, 0.9452, 0.7083, 0.6300),
        (0.0560, 0.3813, 0.9783, 0.9200),
        (0.0827, 0.1670, 0.9666, 0.9366),
        (0.1226, 0.2631, 0.9650, 0.9216),
    ],
    (2, "autoencoder-5"): [
        (0.1479, 0.1676, 0.9633, 0.9533),
        (0.0574, 0.0793, 0.9900, 0.9883),
        (0.3630, 0.3281, 0.8917, 0.9183),
        (0.3620, 0.2888, 0.9083, 0.9200),
        (0.3876, 0.2084, 0.8500, 0.7533),
        (0.2468, 0.1962, 0.9233, 0.9483),
    ],
    (2, "autoencoder-10"): [
        (0.1385, 0.1120, 0.9633, 0.9683),
        (0.0676, 0.0791, 0.9833, 0.9816),
        (0.2000, 0.1866, 0.9350, 0.9383),
        (0.2154, 0.1758, 0.9266, 0.9483),
        (0.1793, 0.1541, 0.9300, 0.9466),
        (0.2968, 0.2662, 0.9033, 0.9550),
    ],
}
_ROWS = {
    (table, name, model): row
    for (table, model), rows in _COLUMNS.items()
    for name, row in zip(SET_NAMES, rows, strict=True)
} | {
    (3, ALL_DIGITS, "pca-10"): (0.6496, 0.6724, 0.7875, 0.7175),
    (3, ALL_DIGITS, "autoencoder-10"): (0.3336, 0.3463, 0.8965, 0.8980),
}

PUBLISHED = {key: dict(zip(METRICS, row, strict=True)) for key, row in _ROWS.items()}
"""The published metrics, by table number, set name and model."""
