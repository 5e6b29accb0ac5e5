"""What a worker does about Triton. The modules of this package alone import triton.

Each of ``FEATURES`` names a module here, which is imported only after the project has imported
triton. Such a module has:

- ``PURPOSE``: what it does, in words that follow "runs without";
- ``NEEDS``: the ``Need``s for all that it uses of Triton's inner interfaces;
- ``install(records)``, which sets its hooks.

A feature whose needs are not met is left out, and the driver is told. Hooks are set in workers,
never in a fork server.
"""

from __future__ import annotations

import importlib
import sys

from gpumatrix.model.kernels import Unsupported
from gpumatrix.plugin.on_import import when_imported
from gpumatrix.plugin.records import Records
from gpumatrix.plugin.triton.support import unmet

#: In the order of installation, so a later one's wrappers lie around an earlier one's.
FEATURES: tuple[str, ...] = (
    "compile_once",
    "early_launcher",
    "autotuner",
    "every_config",
    "parallel",
    "specialisations",
    "seconds",
)


def watch(records: Records) -> None:
    """Install the features when, and only when, triton has been imported."""
    when_imported("triton", lambda: _install(records))


def _install(records: Records) -> None:
    version = str(getattr(sys.modules["triton"], "__version__", "of unknown version"))
    usable = []
    for name in FEATURES:
        try:
            feature = importlib.import_module(f"{__name__}.{name}")
        except Exception as error:  # whatever is called triton, the project's import must succeed
            records.post(Unsupported(f"the feature {name}", version, str(error), name))
            continue
        if missing := unmet(feature.NEEDS):
            records.post(Unsupported(feature.PURPOSE, version, missing, name))
        else:
            usable.append(feature)
    for feature in usable:  # only now, so that each has looked at Triton as it was
        feature.install(records)
