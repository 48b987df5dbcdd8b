"""Keeps MLflow in step with the store. The only importer of MLflow."""

from pcbias._quiet import quieten

quieten()
