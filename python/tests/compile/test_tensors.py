"""Views, writes in place, indexing, types, branches and random numbers."""

import graphc
import pytest
import torch
import torch.nn.functional as F
from eagerly import like_eager


def thrice(step, *shapes):
    return [(step(*given), given) for _ in range(3) for given in [[torch.randn(shape) for shape in shapes]]]


@like_eager
def test_a_write_is_seen_through_every_view(compile):
    @compile
    def step(x):
        grid, column, copy = x.view(3, 4), x.view(3, 4).T[1], x.view(3, 4).T.reshape(-1)
        grid[1:, ::2].mul_(2)
        column += 1
        grid.diagonal().zero_()
        first, _ = x.chunk(2)
        first.neg_()
        return column * 1, copy

    return thrice(step, 12)


@like_eager
def test_contiguous_copies_only_what_torch_would(compile):
    @compile
    def step(x):
        turned, plain = x.T * 2, x * 2
        turned.contiguous().add_(1)
        plain.contiguous().add_(1)
        return turned, plain, turned.is_contiguous()

    return thrice(step, (2, 3))


@like_eager
def test_shapes_that_change_in_place_and_out_arguments(compile):
    @compile
    def step(x):
        y, out = x * 2, torch.empty(0)
        y.unsqueeze_(0).transpose_(1, 2)
        torch.add(x, 1, out=out)
        torch.mul(x, 3, out=x)
        return y + 1, y.shape, out

    return thrice(step, (2, 3))


@like_eager
def test_positions_that_are_tensors_need_one_trace(compile):
    ring, at = torch.zeros(5, 3), torch.tensor(0)

    @compile
    def step(x):
        ring[at] = x
        ring[at - 1, 1:] += 1
        at.add_(1).remainder_(5)
        return x[x.argmax()], ring[..., x.argmin()] * 1, x[int(x.argmax())]

    return thrice(step, 3), ring, at


@like_eager
def test_a_window_that_moves_needs_no_trace_for_each_position(compile):
    data, queue, at = torch.randn(22, 3), torch.zeros(3, 40), torch.zeros(1, dtype=torch.long)

    @compile
    def step(n):
        rows, start = data[4 * n : 4 * (n + 1)], int(at)
        queue[..., start : start + len(rows)] = rows.T
        at[0] = (start + len(rows)) % 36
        return rows.sum(0), data[-n - 1 :, 0][:1] * 1 if n == 5 else None

    return [step(n) for n in (0, 1, 5, 2, 3, 4)], queue


@like_eager
def test_types_are_promoted_as_torch_does(compile):
    @compile
    def step(pixels, counts, mask):
        wide = torch.tensor(2.0, dtype=torch.float64)
        return pixels / 255, pixels + 200, counts * 0.5, counts.sum(), mask + mask, mask * wide, counts.float() * wide

    pixels, counts = torch.tensor([3, 200], dtype=torch.uint8), torch.tensor([1, -7], dtype=torch.int32)
    return [step(pixels, counts, counts > 0) for _ in range(2)]


@like_eager
def test_arguments_with_strides_are_read_and_written(compile):
    step = compile(lambda a, b: a.add_(b).sum())
    whole = torch.randn(4, 6)
    return [step(whole[:, ::2], torch.randn(3).expand(4, 3)) for _ in range(3)], whole


@like_eager
def test_empty_tensors(compile):
    return thrice(compile(lambda x: (torch.cat([x, torch.ones(2, 3)]), x.sum(0), x * 2)), (0, 3))


@like_eager
def test_a_loop_whose_length_depends_on_values(compile):
    @compile
    def step(x):
        halvings = 0
        while x.abs().max() > 1:
            x, halvings = x / 2, halvings + 1
        return x, halvings

    return [step(torch.tensor([size, 0.5])) for size in (3.0, 0.2, 9.0, 3.5, 0.1, 10.0)]


@like_eager
def test_a_bad_index_in_the_branch_that_is_not_taken(compile):
    table = torch.randn(3, 2)
    step = compile(lambda index: F.embedding(index, table) if index.max() < 3 else table * 0)
    return [step(torch.tensor([0, last])) for last in (1, 7, 2, 9)]


@like_eager
def test_a_shape_that_depends_on_values(compile):
    step = compile(lambda x: (x[x > 0].mean(), x.nonzero().shape))
    return [step(torch.tensor(row)) for row in ([1.0, -1, 2], [0.0, 0, 4], [-3.0, 5, 6])]


def test_a_branch_on_a_random_number_is_fair_and_agrees_with_the_result():
    @graphc.compile
    def step():
        draw = torch.rand(())
        return draw, bool(draw < 0.25)

    torch.manual_seed(0)
    results = [step() for _ in range(1000)]
    assert all((draw < 0.25) == is_low for draw, is_low in results)
    assert sum(is_low for _, is_low in results) == pytest.approx(250, abs=50)
    assert step.traces == 2


def test_a_generator_of_ones_own_decides_the_draws():
    generator = torch.Generator()
    step = graphc.compile(lambda: torch.randn(3, generator=generator))
    draws = [(generator.manual_seed(seed), step())[1] for seed in (1, 2, 1)]
    assert draws[0].equal(draws[2]) and not draws[0].equal(draws[1])


def test_an_update_is_seen_by_autograds_version_check():
    weight = torch.ones(3, requires_grad=True)
    loss = weight.square().sum()
    graphc.compile(torch.no_grad()(lambda: weight.add_(1)))()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("is_inside", [True, False])
def test_autocast_computes_in_float32_and_says_so_once(is_inside):
    x = torch.randn(4, 4)

    @graphc.compile
    def step(x):
        with torch.autocast("cpu", enabled=is_inside):
            return x @ x

    with pytest.warns(graphc.StepWarning, match="float32") as told, torch.autocast("cpu", enabled=not is_inside):
        results = [step(x), step(x[:2, :2].clone())]
    torch.testing.assert_close(results[0], x @ x)
    assert len(told) == 1


@like_eager(settles=False)
def test_the_habits_of_old_code(compile):
    @compile
    def step(x):
        leaf = torch.autograd.Variable(x.data.new(3).fill_(2), requires_grad=True)
        (leaf * x).sum().backward()
        ones = torch.FloatTensor(3).fill_(1).type_as(x).type(torch.DoubleTensor)
        with torch.inference_mode():
            larger = (x > 0).sum()
        return (
            leaf.grad.data,
            ones + torch.Tensor([1, x[1], x.sum().item()]).isfinite(),
            larger.item(),
            x.type(),
            x.new_tensor([x[0], 1.0]),
        )

    return thrice(step, 3)


def test_a_value_that_rounds_across_a_threshold_keeps_the_branch_that_was_traced(monkeypatch):
    from graphc._compile import binding

    step, true_peek = graphc.compile(lambda x: x + 1 if x.sum() > 0 else x - 1), binding.peek
    monkeypatch.setattr(binding, "peek", lambda *args: ~true_peek(*args))
    assert step(torch.zeros(2)).tolist() == [1, 1]
