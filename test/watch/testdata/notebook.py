"""Drives runs from Python, as a notebook does."""

import json
import math
import os
import signal
import threading
import time
import unittest
import unittest.mock
from pathlib import Path

import fedsub

TOY = {"count": 2, "command": ["toy"], "federate": {"rounds": 3, "evaluate": {"command": ["toy"]}}}


class Notebook(unittest.TestCase):
    def test_a_run_from_a_dict(self) -> None:
        name = '--学習 "$(touch ran)"'
        run = fedsub.submit({**TOY, "name": name})
        self.assertEqual(run.wait()["round"], 3)
        self.assertEqual(fedsub.run(name).id, run.id)
        self.assertFalse(Path("ran").exists())
        rows = run.history()
        self.assertEqual([(r["round"], r["loss"]) for r in rows], [(1, 1), (2, 2), (3, 3)])
        self.assertIsInstance(rows[2]["evaluate.first"], float)
        self.assertNotIn("client.0.loss", rows[0])
        rows = run.history(clients=True)
        self.assertEqual([(r["client"], r["samples"]) for r in rows], [(0, 1), (1, 2)] * 3)
        self.assertEqual(run.logs(group="main", rank=1, tail=1), "round 3 client 1\n")
        run.export(Path("-model.safetensors"))
        self.assertGreater(Path("-model.safetensors").stat().st_size, 32)
        with self.assertRaisesRegex(fedsub.CommandError, "force=True"):
            run.export("-model.safetensors")

    def test_a_sweep_from_a_file(self) -> None:
        metrics = """{"loss": '$LR', "LR": 7, "odd": "NaN", "-log p": 3, "note": "=1"}"""
        result = f"""echo '{{"metrics": {metrics}}}' >$FEDSUB_RESULT"""
        spec = {"command": f"toy; {result}", "sweep": {"LR": [0.5, 0.2]}, "federate": {"rounds": 9}}
        Path("sweep.json").write_text(json.dumps(spec))
        first = fedsub.submit("sweep.json", set={"federate.rounds": 2, "name": "a: b"})
        first.sweep().wait(quiet=True)
        rows = first.sweep().history()
        self.assertEqual([(r["LR"], r["loss"]) for r in rows], [(0.2, 0.2)] * 2 + [(0.5, 0.5)] * 2)
        self.assertTrue(math.isnan(rows[0]["odd"]))
        self.assertEqual((rows[0]["train.LR"], rows[0]["-log p"]), (7, 3))
        self.assertEqual(first.sweep()[1:].history()[0]["LR"], 0.5)
        self.assertEqual(first.history(clients=True)[0]["text.note"], "=1")
        self.assertEqual(first.status()["name"], "a: b")

    def test_text_in_set_arrives_as_it_is(self) -> None:
        Path("job.json").write_text(json.dumps({"command": "false"}))
        keys = {"command": 'echo "$A|$B|$C"', "env.A": 'a: "b" # c', "env.B": Path("x"), "env.C": 2}
        with unittest.mock.patch.dict(os.environ, HOME=os.getcwd()):
            run = fedsub.submit("~/job.json", set=keys)
        run.wait(quiet=True)
        fedsub.submit("job.json", set={"command": "[ -n x ]", "time": "5m"}).wait(quiet=True)
        self.assertEqual(run.logs(), 'a: "b" # c|x|2\n')

    def test_errors_have_the_reason(self) -> None:
        with self.assertRaisesRegex(fedsub.CommandError, "cuont.*count") as caught:
            fedsub.submit({"command": "true", "cuont": 2})
        self.assertEqual(caught.exception.code, 2)
        with self.assertRaisesRegex(fedsub.Error, '^there is no run "nothing"'):
            fedsub.run("nothing")
        failing = fedsub.submit({"command": "echo no such data; exit 7", "retries": 0})
        with self.assertRaisesRegex(fedsub.CommandError, "(?s)errored: .*code 7.*no such data"):
            failing.wait()

    def test_an_interrupted_wait_leaves_the_run_going(self) -> None:
        run = fedsub.submit({"command": "until [ -e go ]; do sleep 0.05; done; >on; sleep 999"})
        with self.assertRaisesRegex(fedsub.CommandError, "the run goes on") as caught:
            run.wait(timeout=0)
        self.assertEqual(caught.exception.code, 5)

        def interrupt() -> None:
            Path("go").touch()
            while not Path("on").exists():
                time.sleep(0.05)
            os.kill(os.getpid(), signal.SIGINT)

        with self.assertRaises(KeyboardInterrupt):
            threading.Thread(target=interrupt).start()
            run.wait()
        self.assertEqual(run.status()["state"], "running")
        run.cancel()
        with self.assertRaisesRegex(fedsub.CommandError, "aborted"):
            run.wait()


signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
unittest.main()
