from integration.faults.actors import actor  # noqa: F401
from integration.faults.children import spawn  # noqa: F401
