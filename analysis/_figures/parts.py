from pcbias.analysis._figures.plots import (  # noqa: F401  # moved
    CATEGORIES,
    band,
    by_epoch,
    dots,
    grid,
    headed,
    log_scale,
    logarithms,
    points,
    pooled,
    shades,
    titled,
)
