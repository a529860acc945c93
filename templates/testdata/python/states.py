"""A client's state, and the way through its data under a pace."""

import os
from pathlib import Path
from unittest import mock

import numpy
import torch
from models import InFolder
from parts import task_variables
from safetensors.torch import save_file
from torch.utils.data import DataLoader

import fedsub


class Turns(InFolder):
    def setUp(self):
        super().setUp()
        save_file({"w": torch.zeros(1)}, "params")
        self.turns = 0

    def turn(self, work, **variables):
        """Do one task in a loop of its own, as a new process would, and commit its state."""
        last, following = f"state{self.turns}", f"state{self.turns + 1}"
        os.makedirs(last, exist_ok=True)
        os.mkdir(following)
        with task_variables(LAST_STATE=last, NEXT_STATE=following, **variables):
            for task in fedsub.rounds({"w": torch.zeros(1)}):
                answer = work(task)
                if not task._submitted:
                    task.submit()
        if os.listdir(following):
            self.turns += 1
        else:
            os.rmdir(following)
        return answer


class States(Turns):
    def test_a_state_comes_back_as_it_was(self):
        optimizer = torch.optim.Adam([torch.ones(2, requires_grad=True)])
        optimizer.param_groups[0]["params"][0].sum().backward()
        optimizer.step()
        state = {"adam": optimizer.state_dict(), (1, "a"): [numpy.arange(3), None, 1.5, "text"]}
        self.assertIsNone(self.turn(lambda task: task.saved))
        self.turn(lambda task: task.submit(state=state))
        saved = self.turn(lambda task: task.saved)
        torch.testing.assert_close(saved["adam"]["state"], state["adam"]["state"])
        self.assertEqual(saved["adam"]["param_groups"], state["adam"]["param_groups"])
        self.assertEqual(repr(saved[1, "a"]), repr(state[1, "a"]))

    def test_what_a_task_does_not_write_again_stays(self):
        self.turn(lambda task: (task.next_state / "own").write_text("first"))
        self.turn(lambda task: task.submit(state=7))
        self.assertEqual(self.turn(lambda task: (task.last_state / "own").read_text()), "first")
        self.turn(lambda task: (task.next_state / "other").write_text(""))
        self.assertEqual(self.turn(lambda task: task.saved), 7)
        self.assertFalse(Path(f"state{self.turns}/own").exists())

    def test_what_cannot_be_stored_is_refused(self):
        with self.assertRaisesRegex(fedsub.Error, "not a Linear; pass its state_dict"):
            self.turn(lambda task: task.submit(state=torch.nn.Linear(1, 1)))


class Paces(Turns):
    def take(self, loader, seconds):
        """Return a task's batches, each of which takes a second."""
        now = [0.0]

        def work(task):
            batches = []
            for batch in task.batches(loader):
                batches.append(int(batch))
                now[0] += 1
            return batches

        with mock.patch("time.monotonic", lambda: now[0]):
            return self.turn(work, PACE=seconds)

    def test_batches_go_on_where_the_last_task_left_off(self):
        got = [self.take([0, 1, 2, 3, 4], seconds) for seconds in (3, 4, 0.01)]
        self.assertEqual(got, [[0, 1, 2], [3, 4, 0, 1], [2]])

    def test_a_shuffled_loader_keeps_its_order_in_a_new_process(self):
        seen = []
        for _ in range(10):
            seen += self.take(DataLoader(range(20), shuffle=True), 4)
        self.assertEqual([sorted(seen[:20]), sorted(seen[20:])], [list(range(20))] * 2)
        self.assertNotEqual(seen[:20], seen[20:])

    def test_without_a_pace_there_is_one_pass(self):
        self.assertEqual(self.take([0, 1, 2], None), [0, 1, 2])
        self.assertFalse(self.turn(lambda task: task.due() or task.due()))

    def test_a_loader_that_has_run_dry_is_refused(self):
        with self.assertRaisesRegex(fedsub.Error, "gone through again"):
            self.take(iter([0]), 5)
