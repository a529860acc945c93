"""Compare an example's export with a plain loop that averages in this process.

Each client's data is one batch. The arguments are the examples, each as NAME=CLIENTS, where CLIENTS
has the order in which the one worker took them in each round, as in lora=01,10.
"""

import copy
import glob
import math
import os
import sys
import warnings

import torch

sys.path += ["huggingface", "lightning"]


def average(model, rounds, make_optimizer, rate, loss_of, steps=1):
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = make_optimizer(trained)
    for number, clients in enumerate(rounds):
        start, updates = [parameter.detach().clone() for parameter in trained], []
        for client in clients:
            for parameter, value in zip(trained, start):
                parameter.data.copy_(value)
            for step in range(steps):
                optimizer.param_groups[0]["lr"] = rate((number + step / steps) / len(rounds))
                optimizer.zero_grad()
                loss_of(int(client)).backward()
                if isinstance(optimizer, torch.optim.AdamW):  # as Trainer does
                    torch.nn.utils.clip_grad_norm_(trained, 1.0)
                optimizer.step()
            updates.append([parameter.detach().clone() for parameter in trained])
        for parameter, values in zip(trained, zip(*updates)):
            parameter.data.copy_(torch.stack(values).mean(0))


def compare(name, got, want, untrained):
    error, learned = ((other - want).abs().max().item() for other in (got, untrained))
    print(f"{name}: the logits are off by {error:.1e}, and training moved them by {learned:.1e}")
    assert error < 1e-4 and learned > 0.1


def language_loss(model):
    from tiny import shard

    return lambda client: model(input_ids=shard(client, 2), labels=shard(client, 2)).loss


def lora(rounds):
    import peft
    from safetensors.torch import load_file
    from tiny import base_model, shard

    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(missing|unexpected).*keys")
        exported = peft.PeftModel.from_pretrained(base_model(), "huggingface/adapter")
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=16, target_modules="all-linear")
    model = peft.get_peft_model(base_model(), config)
    saved = load_file("huggingface/adapter/adapter_model.safetensors")
    assert saved.keys() == peft.get_peft_model_state_dict(model).keys(), saved.keys()
    average(
        model,
        rounds,
        lambda trained: torch.optim.AdamW(trained, weight_decay=0),
        lambda done: 0.01 * (1 - done),
        language_loss(model),
    )
    compare("lora", *(each(shard(0, 1)).logits for each in (exported, model, base_model())))


def full(rounds):
    from tiny import base_model, shard
    from transformers import AutoModelForCausalLM

    path = "huggingface/model"
    exported, report = AutoModelForCausalLM.from_pretrained(path, output_loading_info=True)
    assert not any(report.values()), report
    assert sum(name.endswith(".safetensors") for name in os.listdir(path)) > 1, os.listdir(path)
    model = base_model()
    average(model, rounds, torch.optim.SGD, lambda _: 0.2, language_loss(model))
    compare("full", *(each(shard(0, 1)).logits for each in (exported, model, base_model())))


def lightning(rounds):
    from classifier import Classifier, shard

    exported = Classifier()
    exported.load_state_dict(torch.load("lightning/classifier.pt"))
    torch.manual_seed(0)
    model = Classifier()
    untrained = copy.deepcopy(model)
    average(
        model,
        rounds,
        lambda trained: torch.optim.SGD(trained, momentum=0.9),
        lambda done: 0.05 * (1 + math.cos(math.pi * done)),
        lambda client: torch.nn.functional.cross_entropy(
            model(shard(client)[:][0]), shard(client)[:][1]
        ),
        steps=2,
    )
    compare("lightning", *(each(shard(5)[:][0]) for each in (exported, model, untrained)))


def starter(_):
    import peft
    from train import load_base
    from transformers import AutoTokenizer

    (adapter,) = glob.glob("adapters/*")
    tokens = AutoTokenizer.from_pretrained(adapter)("2 times 3 is 6.", return_tensors="pt")
    exported = peft.PeftModel.from_pretrained(load_base()[0], adapter)
    before, after = (m(**tokens, labels=tokens.input_ids).loss for m in (load_base()[0], exported))
    print(f"starter: the loss fell from {before:.2f} to {after:.2f}")
    assert after < before - 0.5


for argument in sys.argv[1:]:
    name, _, order = argument.partition("=")
    globals()[name](order.split(","))
