"""Trajectories: what each agent call of a run saw and did, as folders or as an ATIF document.

Every file is a function of the journal. So live writing and export give the same files, and a
resumed run only has to add those that are missing.
"""

from capability_runtime.services.recording.atif import write_atif
from capability_runtime.services.recording.recorder import write_trajectories

__all__ = ["write_atif", "write_trajectories"]
