"""Stands in for Ray in this process, where a test is about what reaches the nodes. All that is sent is pickled."""

import sys
from types import SimpleNamespace

from ray import cloudpickle


class PretendRay:
    """`taken` lists the resources of each task and actor. `on_node` is true while one of them runs."""

    exceptions = SimpleNamespace(RayError=type("RayError", (Exception,), {}))
    DataContext = SimpleNamespace(get_current=SimpleNamespace)
    ActorPoolStrategy = dict

    def __init__(self, monkeypatch, **resources):
        self.data, self.taken, self.on_node = self, [], False
        self.init = self.shutdown = lambda *_, **__: None
        self.nodes = lambda: [{"Alive": True, "Resources": resources}]
        self.get = lambda value: value
        for name in ("ray", "ray.data"):
            monkeypatch.setitem(sys.modules, name, self)

    def remote(self, max_calls, **resources):
        return lambda task: SimpleNamespace(remote=lambda *arguments: self._send(resources, task, arguments))

    def from_numpy(self, arrays):
        def map_batches(kind, batch_size, fn_constructor_args, compute, **resources):
            actor = self._send(resources, kind, fn_constructor_args)
            return SimpleNamespace(iter_batches=lambda **_: (self._run(actor, {"data": array}) for array in arrays))

        return SimpleNamespace(map_batches=map_batches)

    def _send(self, resources, function, arguments):
        self.taken.append(resources)
        return self._run(function, *cloudpickle.loads(cloudpickle.dumps(arguments)))

    def _run(self, function, *arguments):
        self.on_node = True
        try:
            return function(*arguments)
        finally:
            self.on_node = False
