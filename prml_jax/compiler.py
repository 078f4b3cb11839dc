"""XLA's options for programs on a CPU."""

from typing import Any

import jaxlib.version

# LLVM's higher levels unroll these small loops to no gain, and take longer over it.
TUNED: dict[str, Any] = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
if jaxlib.version.__version_info__ < (0, 11):
    # The older code generator takes half the time, for programs a few percent slower.
    TUNED["xla_cpu_use_fusion_emitters"] = False

# These compile several times faster, into code that runs about three times slower.
HASTY: dict[str, Any] = TUNED | {"xla_backend_optimization_level": 0}
