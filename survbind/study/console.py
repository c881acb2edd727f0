"""What other libraries print."""

import logging
import warnings

# Advice about Lightning's own loaders and defaults, on which a user of survbind cannot act.
_IDLE_ADVICE = (
    ".*LeafSpec.*",
    ".*`srun` command is available.*",
    ".*module\\(s\\) in eval mode.*",
    "GPU available but not used",
)


def quieten_lightning() -> None:
    """It would repeat its hardware report for every fold. Importing it resets its log level."""
    import lightning  # noqa: F401

    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for advice in _IDLE_ADVICE:
        warnings.filterwarnings("ignore", advice)
