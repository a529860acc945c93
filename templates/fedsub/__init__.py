"""Train in fedsub's rounds from one resident Python process.

    import fedsub

    for task in fedsub.rounds(model):  # loads the global weights into model
        loss = train(model, shard=task.client)
        task.submit(model, samples=n, metrics={"loss": loss})

A model is a torch module, or a dict or list of torch tensors or numpy arrays. This file needs
Python 3.8 and nothing else: a library is imported only for a model or a file that is its own.

A script or a notebook can also submit runs, and read their results:

    run = fedsub.submit("job.yaml")
    run.wait()
    rows = run.history()
"""

from .flower_client import flower
from .messages import Error
from .program import CommandError
from .runs import Run, Sweep, run, submit
from .strategy import Step, Update, steps
from .task import Task, rounds

__all__ = [
    "CommandError",
    "Error",
    "Run",
    "Step",
    "Sweep",
    "Task",
    "Update",
    "flower",
    "rounds",
    "run",
    "steps",
    "submit",
]
