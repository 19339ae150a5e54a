"""A pass manager for TensorFlow graphs.

Its names are imported on first use, so that the command can take charge of Ctrl-C before anything slow happens.
"""

import importlib
import importlib.util

TYPE_CHECKING = False  # `typing` is itself slow to import
if TYPE_CHECKING:
    from passman.api import *  # noqa: F403
else:

    def __getattr__(name):
        if name.isidentifier() and importlib.util.find_spec(submodule := f"{__name__}.{name}"):
            return importlib.import_module(submodule)
        if name == "__all__" or not name.startswith("_"):
            api = importlib.import_module(f"{__name__}.api")
            globals().update({each: getattr(api, each) for each in ("__all__", *api.__all__)})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")
