"""Fit y = 3x + 1, with DistributedDataParallel inside each worker and rounds between them."""

import torch
import torch.distributed as dist

import fedsub


def main() -> None:
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    line = torch.nn.Linear(2, 1, bias=False)  # the slope and the intercept
    torch.nn.init.zeros_(line.weight)
    model = torch.nn.parallel.DistributedDataParallel(line)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)

    for task in fedsub.rounds(model):
        # Each process has one point. Client 0's lie left of zero, and client 1's from there on.
        x = task.client - 1 + rank / size
        for _ in range(3):
            optimizer.zero_grad()
            loss = (model(torch.tensor([x, 1.0])) - (3 * x + 1)).square().sum()
            loss.backward()
            optimizer.step()
        task.submit(model, samples=size, metrics={"loss": loss})
    print(f"process {rank} of {size} is done", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
