"""A conditional generator trained through a classifier's inner updates; the fast weights outlive the iteration."""
import torch
import torch.nn.functional as F

torch.manual_seed(0)
NOISE, CLASSES, WIDTH, BATCH = 4, 3, 6, 12


def dense(n_in, n_out):
    weight = torch.empty(n_out, n_in).uniform_(-1, 1) / n_in ** 0.5
    return [weight.requires_grad_(), torch.zeros(n_out, requires_grad=True)]


def synthesize(noise, wanted, w):
    h = F.leaky_relu(F.linear(torch.cat([noise, wanted], 1), w[0], w[1]), 0.2)
    return torch.tanh(F.linear(h, w[2], w[3]))


def judge(samples, w):
    h = F.leaky_relu(F.linear(samples, w[0], w[1]), 0.2)
    return torch.sigmoid(F.linear(h, w[2], w[3]))


def main():
    centres = torch.randn(CLASSES, WIDTH) * 0.5
    maker_w = dense(NOISE + CLASSES, 10) + dense(10, WIDTH)
    judge_w = dense(WIDTH, 8) + dense(8, CLASSES)
    outer = torch.optim.Adam(maker_w, lr=1e-2)

    for it in range(8):
        wanted = F.one_hot(torch.randint(CLASSES, (BATCH,)), CLASSES).float()
        made = synthesize(torch.rand(BATCH, NOISE), wanted, maker_w)
        for _ in range(3):
            inner = F.mse_loss(judge(made, judge_w), wanted)
            slopes = torch.autograd.grad(inner, judge_w, create_graph=True)
            judge_w = [w - 2.0 * s for w, s in zip(judge_w, slopes)]

        labels = torch.randint(CLASSES, (BATCH,))
        real = centres[labels] + 0.1 * torch.randn(BATCH, WIDTH)
        score = F.mse_loss(judge(real, judge_w), F.one_hot(labels, CLASSES).float())
        updates = torch.autograd.grad(score, maker_w)
        for w, g in zip(maker_w, updates):
            w.grad = g
        outer.step()
        print(f"{it}: inner {inner.item():.4f} outer {score.item():.4f}")


if __name__ == "__main__":
    main()
