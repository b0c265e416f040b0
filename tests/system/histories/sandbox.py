"""Who the processes of a history are: an ordinary user's, which end when the test does."""

import ctypes
import os
import resource
import shutil
import signal

from support.daemon import ROOT

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
prctl = ctypes.CDLL(None).prctl


def die_with_parent():
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def limit_files(count):
    count = min(count, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))


def leave_root():
    """The kernel limits the unread descriptors of each user but root, so each job is a user."""
    if os.getuid() != 0:
        return
    uid = 40000 + os.getpid() % 20000
    os.setgroups([])
    os.setgid(uid)
    # The saved uid is for become_second_user(). No program that is started inherits it.
    _set_uids(uid, uid, uid + 20000)


def has_second_user():
    real, _, saved = os.getresuid()
    return saved != real


def become_second_user():
    """To the daemon, which goes by the effective uid. The job can still signal this process."""
    real, _, saved = os.getresuid()
    _set_uids(real, saved, saved)


def _set_uids(real, effective, saved):
    os.setresuid(real, effective, saved)
    # A change of user hides the process's own /proc/self/fd from it.
    prctl(PR_SET_DUMPABLE, 1)


def copy_programs(build, folder):
    """That user may not be able to reach the build, and a rebuild should not disturb a run."""
    programs = [build / "bin" / "tensorheapd", build / "bin" / "tensorheap"]
    libraries = list(build.glob("lib/libtensorheap.so.*"))
    # The stand-in shares no code with the product, so any build's will do.
    for each in ROOT / "build" / "release", build:
        libraries += each.glob("android/libnativewindow.so")
    for file in programs + libraries:
        shutil.copyfile(file, folder / file.name)
        (folder / file.name).chmod(0o755)
    folder.chmod(0o755)
