"""The arithmetic of noisy figures: noise, limits and change points."""
