from faults.actors import actor  # noqa: F401
from faults.children import spawn  # noqa: F401
