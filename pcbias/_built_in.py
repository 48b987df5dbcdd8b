"""The files that hold the built-in parts. A new part is a file, and a line here.

Transforms and samplers are applied in this order, and conditions are named in it too.
"""

from pcbias._conditions.catalogue import list_parts
from pcbias._conditions.condition import add_settings_of_parts

list_parts(
    "model",
    "_models.user:Network",
    [
        "_models.dense",
        "_models.vgg",
        "_models.deep_lda",
    ],
)
list_parts(
    "transform",
    "_data.transforms:Transform",
    [
        "_data.transforms.whiten",
        "_data.transforms.labels",
        "_data.transforms.amplify",
    ],
)
list_parts(
    "sampler",
    "_training.samplers.own:OwnSampler",
    [
        "_training.samplers.prune",
        "_training.samplers.curriculum",
        "_training.samplers.holdout",
        "_training.samplers.balance",
    ],
)
list_parts(
    "loss",
    "_training.losses:Loss",
    [
        "_training.losses.cross_entropy",
        "_training.losses.squared",
    ],
)
list_parts(
    "optimizer",
    "_training.optimisers.own:TorchOptimiser",
    [
        "_training.optimisers.sgd",
        "_training.optimisers.adamw",
        "_training.optimisers.muon",
    ],
)
list_parts(
    "measurement",
    "_measurements._declaration:Measurement",
    [
        "_measurements.early_predictions",
        "_measurements.convergence",
        "_measurements.projections",
        "_measurements.penultimate",
        "_measurements.weights",
        "_measurements.held_out",
        "_measurements.gradient_scale",
        "_measurements.forecast",
        "_measurements.step_residual",
        "_measurements.evolution",
    ],
)

# The function that finds the derived tables, for the README of a store.
DERIVED_TABLES = "pcbias.analysis._tables.derived:derived_tables"
# The function that refuses their names, for the measurements of a Recorder.
RESERVED_NAMES = "pcbias.analysis._tables.derived:refuse_our_table_names"

add_settings_of_parts()
