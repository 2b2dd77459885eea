"""An actor and a critic read one encoded state, and retain_graph is on the later backward."""
import torch
import torch.nn as nn
import torch.nn.functional as F


class Agent:
    def __init__(self, obs_dim=4, hidden=8):
        self.encoder = nn.Sequential(nn.Linear(obs_dim, hidden), nn.ReLU())
        self.policy = nn.Sequential(nn.Linear(hidden, 1), nn.Tanh())
        self.value = nn.Sequential(nn.Linear(hidden + 1, hidden), nn.ReLU(), nn.Linear(hidden, 1))
        self.value_opt = torch.optim.Adam([*self.encoder.parameters(), *self.value.parameters()], lr=1e-2)
        self.policy_opt = torch.optim.Adam(self.policy.parameters(), lr=1e-3)

    def q(self, code, move):
        return self.value(torch.cat([code, move], -1)).squeeze(-1)

    def learn(self, obs, move, payoff, following, alive):
        n = len(payoff)
        code = self.encoder(obs)
        with torch.no_grad():
            ahead = self.encoder(following)
            goal = payoff + 0.95 * alive * self.q(ahead, self.policy(ahead))
        estimate = torch.zeros(n)
        for k in range(n):
            estimate[k] = self.q(code[k], move[k])
        value_loss = F.mse_loss(estimate, goal)
        self.value_opt.zero_grad()
        value_loss.backward()
        self.value_opt.step()

        worth = torch.zeros(n)
        for k in range(n):
            seen = code[k]
            worth[k] = self.q(seen, self.policy(seen))
        policy_loss = -worth.mean()
        self.policy_opt.zero_grad()
        policy_loss.backward(retain_graph=True)
        self.policy_opt.step()
        return value_loss.item(), policy_loss.item()


torch.manual_seed(2)
agent = Agent()
for episode in range(8):
    obs, move = torch.randn(5, 4), torch.rand(5, 1) * 2 - 1
    payoff = -(obs[:, 0] - move[:, 0]) ** 2
    alive = (torch.rand(5) > 0.1).float()
    print(episode, "%.3f %.3f" % agent.learn(obs, move, payoff, obs + 0.1 * move, alive))
