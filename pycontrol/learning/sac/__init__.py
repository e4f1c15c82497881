"""Soft actor-critic, and the bolus agents that it trains on top of ILC."""
