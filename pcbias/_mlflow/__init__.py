"""Mirrors the store in MLflow. This is the only package that imports MLflow."""

from pcbias._base.quiet import quieten

quieten()
