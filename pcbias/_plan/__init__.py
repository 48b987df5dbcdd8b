"""From what a sweep asks for to the blocks of members that are left to train."""

from pcbias._plan.cells import Block, Cell
from pcbias._plan.plan import Plan

__all__ = ["Block", "Cell", "Plan"]
