"""Tie rules, weightings, and the vote of k nearest neighbours. Nothing here is public."""
