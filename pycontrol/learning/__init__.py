"""Reinforcement learning: recipes, training, and policies that run without torch."""
