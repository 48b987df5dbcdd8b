"""Keeps MLflow in step with the store. The only importer of MLflow."""

from pcbias._base.quiet import quieten

quieten()
