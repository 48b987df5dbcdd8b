"""Mirrors the store in MLflow. This is the only package that imports MLflow."""

from pcbias._base.environment import quieten

quieten()
