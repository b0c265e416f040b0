"""Histories of one healthy pipeline under fire. Nothing in them excuses a call or a frame."""

from .draft import Draft

KILLS = 10


class Pipeline:
    """Two cameras feed a lossless group, and callers lend frames and buffers to a service."""

    def __init__(self, seed):
        self.draft = draft = Draft(seed, (), ())
        draft.add("setup", roomy=True)
        draft.add("publish", "P1", "cameras", "a", layout="record")
        draft.add("publish", "P2", "cameras", "b")
        self.members = [self.member() for _ in range(3)]
        self.workers = [self.worker() for _ in range(3)]
        self.callers = [self.caller() for _ in range(3)]

    def _receiving(self):
        """One that takes no time is mostly inside the library when it is killed."""
        draft = self.draft
        options = {
            "way": draft.pick(("block", "timed", "asyncio")),
            "work_ms": draft.pick((0, 2, 2, 4)),
        }
        return options | draft.pick(({}, {"way": "edge"}, {"batch": 4, "hold": 4, "linger_ms": 1}))

    # Each has a process of the same name.

    def member(self):
        name = self.draft.name("s")
        options = {"group": "g", "policy": "lossless", **self._receiving()}
        self.draft.add("subscribe", name, name, "*", **options)
        return name

    def worker(self):
        name = self.draft.name("w")
        options = {"layout": "tensor", "copies": self.draft.chance(0.5), **self._receiving()}
        self.draft.add("serve", name, name, "x", **options)
        return name

    def caller(self):
        draft, name = self.draft, self.draft.name("c")
        draft.add("caller", name, name, "x", way=draft.pick((None, None, "asyncio", "edge")))
        if draft.chance(0.4):
            draft.add("subscribe", f"{name}-frames", name, "b")
            draft.add("lend", f"{name}-frames", name)
        return name

    def load(self):
        for name in self.callers:
            self.draft.add("call", name, count=16, submit=self.draft.pick((0, 4)), background=True)
        for name in "P1", "P2":
            self.draft.add("send", name, count=16, pace_ms=1, background=True)

    def replace(self, names, newcomer, count):
        for name in self.draft.random.sample(names, count):
            self.draft.add("kill", name, busy=True)
            names.remove(name)
        names += [newcomer() for _ in range(count)]


def kills(seed):
    """KILLS kills or more of workers, callers and the daemon, and of members besides."""
    pipeline = Pipeline(seed)
    draft = pipeline.draft
    for victim in draft.random.sample(["worker", "caller", "daemon"] * KILLS, KILLS):
        pipeline.load()
        if victim == "worker":
            pipeline.replace(pipeline.workers, pipeline.worker, draft.pick((1, 1, 2)))
        elif victim == "caller":
            pipeline.replace(pipeline.callers, pipeline.caller, 1)
        else:
            draft.add("kill_daemon")
        if draft.chance(0.5):
            pipeline.load()
            pipeline.replace(pipeline.members, pipeline.member, draft.pick((1, 2)))
        draft.add("check")
    return draft.steps


def poison(seed):
    """One request kills every worker that takes it, among many that do not."""
    pipeline = Pipeline(seed)
    pipeline.workers.append(pipeline.worker())
    pipeline.load()
    pipeline.draft.add("call", pipeline.callers[0], fate="poison", background=True)
    pipeline.load()
    return pipeline.draft.steps


DRILLS = {"kills": kills, "poison": poison}
