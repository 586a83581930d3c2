"""Usage: framework_programs.py NAME    Programs that know nothing of vramkit, and print results."""

import sys


def torch_libraries():
    """cuBLAS, cuDNN, NCCL, loader workers and a graph. It is started by torchrun."""
    import torch

    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    torch.distributed.init_process_group("nccl", device_id=torch.device("cuda", 0))
    layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.Flatten(), torch.nn.Linear(8 * 30 * 30, 4)]
    model = torch.nn.Sequential(*layers).cuda()
    total = torch.zeros(1, device="cuda")
    for batch in torch.utils.data.DataLoader(torch.randn(64, 3, 32, 32), 16, num_workers=2):
        loss = model(batch.cuda()).square().mean()
        loss.backward()
        total += loss.detach()
    for size in range(64, 1500, 23):  # cuBLAS loads other kernels for other shapes
        square = torch.ones(size, size, dtype=torch.bfloat16, device="cuda")
        total += (square @ square)[0, 0] + (square.T @ square[:, : size // 3])[0, 0]
    torch.distributed.all_reduce(total)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total.copy_(total * 2)
    graph.replay()
    print(total.item())
    torch.distributed.destroy_process_group()


def fill_and_go_on(take, error, work):
    work()  # its code cannot be refused, and with PyTorch's `assert` takes more than is left
    kept = []
    try:
        while len(kept) < 1000:
            kept.append(take(24 << 20))
    except error:
        kept.clear()
        print("refused", work())


def torch_fill():
    import torch

    fill_and_go_on(
        lambda size: torch.empty(size, dtype=torch.uint8, device="cuda"),
        torch.OutOfMemoryError,
        lambda: torch.arange(10, device="cuda").sum().item(),
    )


def cupy_fill():
    import cupy

    fill_and_go_on(
        lambda size: cupy.empty(size, cupy.uint8),
        cupy.cuda.memory.OutOfMemoryError,
        lambda: cupy.arange(10).sum().item(),
    )


def cupy_libraries():
    import cupy

    values = cupy.arange(1 << 20, dtype=cupy.float64).reshape(1024, 1024)
    print((values @ values).sum().item(), abs(cupy.fft.fft(values)).max().item())


def jax_libraries():
    from jax import numpy

    values = numpy.ones((2048, 2048))
    print((values @ values)[0, 0].item(), values.device.platform)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
