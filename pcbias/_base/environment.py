"""Environment variables: those that change our defaults, and those that we set for libraries."""

import os
from pathlib import Path

# These stop Ray and MLflow from calling outside addresses, and from printing over our display.
_FORCED = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}
_UNLESS_SET = {
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # MLflow's own retries take minutes to notice a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    # A pooled connection would outlive a database that is deleted or rebuilt.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}


def quieten() -> None:
    """Call this before importing Ray or MLflow."""
    os.environ.update(_FORCED)
    for name, value in _UNLESS_SET.items():
        os.environ.setdefault(name, value)


def cache_folder() -> Path:
    return Path(os.environ.get("PCBIAS_CACHE") or "~/.cache/pcbias").expanduser().absolute()


def location_or_default(location: str | os.PathLike[str] | None = None) -> str:
    return os.fspath(location or os.environ.get("PCBIAS_STORE") or "results")


def preset_or_default(preset: str | None = None) -> str:
    return preset or os.environ.get("PCBIAS_PRESET") or "quick"
