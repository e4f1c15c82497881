"""The G2P2C benchmark: Hettiarachchi et al. (2024)."""
