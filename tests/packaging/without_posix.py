"""`caprt`, in a process where our package finds none of what only POSIX has.

Libraries still find it, as on Windows they would find what they use in its place.
"""

import builtins
import os
import pkgutil
import signal
import sys
from importlib import import_module

MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "readline", "resource", "termios", "tty"}
OS = """O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK WNOHANG chown fchdir fchmod fchown fdatasync
    fork getegid geteuid getgid getloadavg getpgid getpgrp getuid killpg lockf mkfifo openpty pread
    pwrite sched_getaffinity setpgid setsid statvfs sysconf tcgetpgrp ttyname uname"""
SIGNAL = """SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGTSTP SIGUSR1 SIGUSR2
    SIGWINCH alarm pause pthread_kill pthread_sigmask setitimer"""


def view(module, missing="", **changed):
    class View:
        def __getattr__(self, name):
            if name in missing.split():
                raise AttributeError(f"Windows has no {module.__name__}.{name}")
            return changed[name] if name in changed else getattr(module, name)

        def __setattr__(self, name, value):
            setattr(module, name, value)

    return View()


VIEWS = {
    os: view(os, OS, name="nt"),
    signal: view(signal, SIGNAL),
    sys: view(sys, platform="win32"),
}
real_import = builtins.__import__


def windows_import(name, globals=None, locals=None, fromlist=(), level=0):
    is_ours = (globals or {}).get("__name__", "").startswith("capability_runtime")
    if is_ours and name in MODULES:
        raise ModuleNotFoundError(f"Windows has no {name}")
    module = real_import(name, globals, locals, fromlist, level)
    return VIEWS.get(module, module) if is_ours else module


def import_everything():
    import capability_runtime

    for found in pkgutil.walk_packages(capability_runtime.__path__, "capability_runtime."):
        if not found.name.endswith(".__main__"):
            print(import_module(found.name).__name__)


if __name__ == "__main__":
    builtins.__import__ = windows_import
    if sys.argv[1:]:
        from capability_runtime.cli import main

        sys.exit(main())
    import_everything()
