"""Error suppression and mitigation: twirling, dynamical decoupling and Clifford data regression."""
