"""What the process that commands are forked from has already imported."""

import gc
import importlib
import pkgutil

import capability_runtime

_RARELY_NEEDED = ("__main__", "mcp", "temporal", "postgres", "tracing", "browser")

for module in pkgutil.walk_packages(capability_runtime.__path__, "capability_runtime."):
    if not any(word in module.name for word in _RARELY_NEEDED):
        importlib.import_module(module.name)
importlib.import_module("openai.resources.chat")
gc.freeze()  # or each fork copies the memory that its collector walks
