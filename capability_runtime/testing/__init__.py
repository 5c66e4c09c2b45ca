"""Contract suites: subclass one to test your own implementation of a seam. They need pytest."""

from capability_runtime.testing.backend_contract import ChatBackendContract, Served, Turn
from capability_runtime.testing.computer_contract import ComputerContract
from capability_runtime.testing.engine_contract import EngineContract
from capability_runtime.testing.store_contract import StoreContract

__all__ = [
    "ChatBackendContract",
    "ComputerContract",
    "EngineContract",
    "Served",
    "StoreContract",
    "Turn",
]
