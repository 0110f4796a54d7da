"""Survival forests and classification trees."""

from pancrisk.stats.trees.classification import ClassificationTree, Pruning, classification_tree
from pancrisk.stats.trees.forest import Forest
from pancrisk.stats.trees.forest_data import ForestData, survival_forest
from pancrisk.stats.trees.tree import Tree

__all__ = [
    "ClassificationTree",
    "Forest",
    "ForestData",
    "Pruning",
    "Tree",
    "classification_tree",
    "survival_forest",
]
