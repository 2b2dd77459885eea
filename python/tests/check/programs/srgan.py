"""A super-resolution GAN in which both losses use one critic pass over a detached picture."""
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(1)


class Upscaler(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.PReLU(), nn.Conv2d(4, 4, 3, padding=1))

    def forward(self, x):
        return torch.sigmoid(F.pixel_shuffle(self.body(x), 2))


sharp_set = torch.rand(12, 1, 8, 8)
loader = DataLoader(TensorDataset(F.avg_pool2d(sharp_set, 2), sharp_set), batch_size=4)
upscaler = Upscaler()
critic = nn.Sequential(nn.Conv2d(1, 3, 3, 2, 1), nn.LeakyReLU(0.2), nn.Flatten(), nn.Linear(48, 1))
texture = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU()).requires_grad_(False)
up_opt = optim.Adam(upscaler.parameters(), lr=1e-3)
critic_opt = optim.Adam(critic.parameters(), lr=1e-3)
bce = nn.BCEWithLogitsLoss()

for epoch in range(3):
    critic_total = 0
    for blurry, sharp in loader:
        guess = upscaler(blurry).detach()
        on_guess = critic(guess)
        on_sharp = critic(sharp)
        critic_loss = bce(on_sharp, torch.ones_like(on_sharp)) + bce(on_guess, torch.zeros_like(on_guess))
        critic_opt.zero_grad()
        critic_loss.backward()
        critic_total += critic_loss

        content = F.mse_loss(texture(guess), texture(sharp))
        fooling = bce(on_guess, torch.ones_like(on_guess))
        up_loss = content + 1e-3 * fooling
        up_opt.zero_grad()
        up_loss.backward()
        critic_opt.step()
        up_opt.step()
    print("epoch", epoch, "critic", float(critic_total), "upscaler", up_loss.item())
