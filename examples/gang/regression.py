"""Fit y = 3x + 1 with DistributedDataParallel. The gang's variables are all that torch needs."""

import os

import torch
import torch.distributed as dist


def main() -> None:
    gpus = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if gpus else "cpu")
    if gpus:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if gpus else "gloo")
    rank, size = dist.get_rank(), dist.get_world_size()

    # Each member has one point, so none could find the line alone.
    x = torch.linspace(-1, 1, size, device=device)[rank].view(1, 1)
    line = torch.nn.Linear(1, 1).to(device)
    model = torch.nn.parallel.DistributedDataParallel(line)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for _ in range(50):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), 3 * x + 1).backward()
        optimizer.step()
    print(f"member {rank} of {size}: y = {line.weight.item():.2f}x + {line.bias.item():.2f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
