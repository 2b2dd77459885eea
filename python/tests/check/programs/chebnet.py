"""A Chebyshev graph network adds a learned correction to the caller's Laplacian in place."""
import torch
from torch import nn


class AdaptiveCheb(nn.Module):
    def __init__(self, n_in, n_out, order=3):
        super().__init__()
        self.order = order
        self.metric = nn.Linear(n_in, n_in, bias=False)
        self.mix = nn.Linear(order * n_in, n_out)

    def forward(self, feats, lap):
        keys = self.metric(feats)
        correction = 0.1 * torch.softmax(keys @ keys.transpose(1, 2), dim=-1)
        lap += correction
        basis = [feats, lap @ feats]
        while len(basis) < self.order:
            basis.append(2 * lap @ basis[-1] - basis[-2])
        return torch.relu(self.mix(torch.cat(basis, -1))), (lap + lap.transpose(1, 2)) / 2


class GraphClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = AdaptiveCheb(3, 6)
        self.second = AdaptiveCheb(6, 6)
        self.readout = nn.Linear(6, 2)

    def forward(self, feats, lap):
        feats, lap = self.first(feats, lap)
        feats, _ = self.second(feats, lap)
        return self.readout(feats.mean(1))


torch.manual_seed(3)
ring = torch.eye(6).roll(1, 0) + torch.eye(6).roll(-1, 0)
operators = (-ring / 2).repeat(4, 1, 1)
signals = torch.randn(4, 6, 3)
classes = torch.tensor([0, 1, 1, 0])
net = GraphClassifier()
optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
criterion = nn.CrossEntropyLoss()

for i in range(10):
    optimizer.zero_grad()
    loss = criterion(net(signals, operators), classes)
    print("iteration {}: {:.4f}".format(i, loss.item()))
    loss.backward()
    optimizer.step()
