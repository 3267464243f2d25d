"""Monte Carlo studies. ``wilks.study(...)`` is short for ``wilks.study.run(...)``."""

import sys
from types import ModuleType

from wilks.study.results import Study
from wilks.study.runner import run

__all__ = ["Study", "run"]


class _CallableModule(ModuleType):
    __call__ = staticmethod(run)


sys.modules[__name__].__class__ = _CallableModule
