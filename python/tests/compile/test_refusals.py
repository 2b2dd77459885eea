"""What cannot be compiled is an error that names the line and the cure, and changes nothing."""

import copy

import graphc
import pytest
import torch
import torch.nn.functional as F
from eagerly import CALM, assert_same, batch, classifier, mlp, refused, training
from torch import nn
from torch.utils.checkpoint import checkpoint


def test_unsupported_operations_are_listed_together():
    @graphc.compile
    def step(x):
        q = torch.linalg.eigvalsh(x)
        return torch.fft.rfft(q).abs()

    refused(lambda: step(torch.eye(3)), "eigvalsh", "fft", "q = torch.linalg", "return torch.fft")


def test_a_refusal_that_the_step_catches_still_counts():
    @graphc.compile
    def step(x):
        try:
            return x.data_ptr()
        except Exception:  # noqa: BLE001
            return 0

    refused(lambda: step(torch.ones(2)), "memory")


@pytest.mark.parametrize(
    ("given", "phrase"),
    [
        (torch.ones(2, device="meta"), ".cpu()"),
        (torch.ones(2).half(), ".float()"),
        (torch.ones(2).to_sparse(), "dense"),
    ],
)
def test_a_tensor_that_graphc_cannot_use(given, phrase):
    refused(lambda: graphc.compile(lambda x: x + 1)(given), "`x`", phrase)


def test_a_move_to_another_device():
    refused(lambda: graphc.compile(lambda x: x.to("meta"))(torch.ones(2)), "CPU")


def test_a_lazy_module():
    net = nn.LazyLinear(2)
    refused(lambda: graphc.compile(lambda x: net(x))(torch.ones(2)), "lazy")


def test_a_mistake_of_shape():
    refused(lambda: graphc.compile(lambda x: x + torch.ones(3))(torch.ones(2)), "x + torch.ones(3)")


def test_a_failed_step_changes_neither_tensors_nor_python_objects():
    net, opt, _ = classifier(lambda params: torch.optim.Adam(params, **CALM))
    inner, losses = training(opt, lambda x, y: F.cross_entropy(net(x), y)), []
    step = graphc.compile(lambda x, y: losses.append(inner(x, y).item()))
    x, y = batch()
    for _ in range(4):
        before = copy.deepcopy((net, opt, losses))
        assert isinstance(refused(lambda: step(x, y + 3), "index"), IndexError)
        assert_same(before, (net, opt, losses), "after")
        step(x, y)


def test_the_steps_own_exception_comes_through_and_changes_nothing():
    (net, _, inner), calls = classifier(), [0]

    @graphc.compile
    def step(x, y):
        calls[0] += 1
        assert inner(x, y) < 100, "diverged"

    step(*batch())
    before = copy.deepcopy(net)
    with pytest.raises(AssertionError, match="diverged"):
        step(torch.full((7, 4), torch.nan), batch()[1])
    assert_same((before, [1]), (net, calls), "after")


def test_a_gradient_that_was_dropped_cannot_be_read():
    net, _, step = classifier()
    graphc.compile(step)(*batch())
    for read in (torch.Tensor.norm, lambda g: g.numpy(), lambda g: g.tolist(), lambda g: g.detach() + 1):
        with pytest.raises(graphc.Error, match=r"(?s)net\.0\.weight.*keep_grads=True"):
            read(net[0].weight.grad)
    refused(graphc.compile(lambda: net[0].weight.grad.norm()), "keep_grads=True")


def test_no_gradient_flows_out_of_a_step_or_into_one():
    net = mlp(4, 3)
    out = graphc.compile(lambda x: net(x))(batch()[0])
    refused((out.sum() + net[0].bias.sum()).backward, "inside the compiled function")
    refused(lambda: graphc.compile(lambda h: h.sum().backward())(net(batch()[0])), "detach `h`")


def test_a_history_that_is_carried_is_found_before_the_first_update():
    cell = nn.RNNCell(4, 3)
    cell.hidden, before = torch.zeros(7, 3), copy.deepcopy(cell.state_dict())

    def loss_of(x, y):
        cell.hidden = cell(x, cell.hidden)
        return F.cross_entropy(cell.hidden, y)

    step = graphc.compile(training(torch.optim.SGD(cell.parameters(), lr=0.1), loss_of))
    refused(lambda: step(*batch()), "carried-history", "cell.hidden")
    assert_same(before, cell.state_dict(), "after")


def test_a_loss_with_no_history():
    net = mlp(4, 3)
    refused(lambda: graphc.compile(lambda x: net(x).detach().sum().backward())(batch()[0]), "constant-loss")


def test_the_checkers_warnings_come_once_at_the_users_line():
    net, opt, _ = classifier()

    @graphc.compile
    def step(x, y):
        opt.zero_grad()
        (F.cross_entropy(net(x), y) + net(x).detach().square().mean()).backward()
        opt.step()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)

    with pytest.warns(graphc.StepWarning) as told:
        _ = [step(*batch(rows)) for rows in (7, 8)]
    assert [str(each.message).split("]")[0] for each in told] == ["warning[detached-loss", "warning[late-clip"]
    assert {each.filename for each in told} == {__file__}


@pytest.mark.filterwarnings("error")
def test_a_warning_is_accepted_by_a_comment_and_frozen_layers_get_none():
    net, opt, _ = classifier()
    net[0].requires_grad_(False)

    @graphc.compile
    def step(x, y):
        opt.zero_grad()
        (F.cross_entropy(net(x), y) + net(x).detach().mean()).backward()  # graphc: allow(detached-loss)
        opt.step()

    step(*batch())
    assert step.traces == 1


def test_a_weight_that_changes_through_data_before_its_pass():
    net, opt, _ = classifier()

    @graphc.compile
    def step(x):
        opt.zero_grad()
        loss = net(x).sum()
        net[2].weight.data.mul_(2)
        loss.backward()
        opt.step()

    refused(lambda: step(batch()[0]), "`.data`", "mul_(2)")


def test_a_saved_result_that_changes_through_data():
    @graphc.compile
    def step(x):
        y = x.tanh()
        y.data.round_()
        y.sum().backward()

    refused(lambda: step(torch.ones(2, requires_grad=True)), "round_()", "clone()")


def test_tensors_that_overlap_where_one_is_written():
    whole, step = torch.ones(6), graphc.compile(lambda a, b: a.add_(1) + b)
    step(torch.ones(4), torch.ones(4))
    refused(lambda: step(whole[:4], whole[2:]), "share memory")
    refused(lambda: step(whole[::2], whole[:3]), "share memory")


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        (lambda x: torch.manual_seed(0), "seed it before"),
        (lambda x: torch.func.grad(torch.sum)(x), "torch.autograd.grad"),
        (lambda x: x.numpy().fill(0), "through `.numpy()`"),
        (lambda x: torch.set_default_dtype(torch.float64), "default type"),
    ],
)
def test_what_a_replay_could_not_repeat(body, phrase):
    refused(lambda: graphc.compile(body)(torch.ones(2)), phrase)
    assert torch.get_default_dtype() == torch.float32


def test_a_checkpointed_batch_norm():
    norm = nn.BatchNorm1d(4)
    refused(lambda: graphc.compile(lambda x: checkpoint(norm, x, use_reentrant=False))(batch()[0]), "budget=")


@pytest.mark.parametrize("options", [{"threads": 0}, {"budget": "lots"}, {"budget": -1}])
def test_a_wrong_option(options):
    with pytest.raises(graphc.Error):
        graphc.compile(lambda: None, **options)
