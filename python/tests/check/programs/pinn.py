"""A wave-equation PINN writes each time slice into arrays that were allocated before the epochs."""
import torch
import torch.nn as nn

torch.manual_seed(4)
POINTS, TIMES, SOURCES = 7, 3, 2
field = nn.Sequential(nn.Linear(3, 10), nn.Tanh(), nn.Linear(10, 1))
speed = nn.Parameter(torch.tensor(0.8))
optimizer = torch.optim.Adam(list(field.parameters()) + [speed], lr=5e-3)
mse = nn.MSELoss()
recorded = 0.1 * torch.randn(2, TIMES, SOURCES)


def d(out, wrt):
    return torch.autograd.grad(out, wrt, torch.ones_like(out), create_graph=True)[0]


def solve(time, source):
    x = torch.linspace(0, 1, POINTS).unsqueeze(1).requires_grad_()
    t = torch.full((POINTS, 1), time, requires_grad=True)
    u = field(torch.cat([x, t, torch.full((POINTS, 1), source)], dim=1))
    return u[:, 0], d(d(u, x), x)[:, 0], d(d(u, t), t)[:, 0]


misfit, traces = torch.zeros(POINTS, TIMES, SOURCES), torch.zeros(2, TIMES, SOURCES)
for epoch in range(6):
    for s in range(SOURCES):
        for k in range(TIMES):
            u, u_xx, u_tt = solve(k / TIMES, s / SOURCES)
            misfit[:, k, s] = u_tt - speed ** 2 * u_xx
            traces[:, k, s] = u[2:4]

    physics = mse(misfit, torch.zeros_like(misfit))
    data = mse(traces, recorded)
    total = physics + data
    optimizer.zero_grad()
    total.backward()
    optimizer.step()
    print(f"epoch {epoch} physics {physics.item():.5f} data {data.item():.5f}")
