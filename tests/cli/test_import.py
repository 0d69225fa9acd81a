"""Saved models: `irc.load`, `irc import`, and the other commands on .pt and .pt2 files."""

import json
import pickle
import zipfile

import numpy as np
import pytest
import torch
from support.commands import cli
from support.engines import ENGINES, assert_same
from torch import nn
from torch._higher_order_ops import while_loop

import irc


def command(*words, **options):
    return cli(words, **options)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
        self.offset = torch.tensor([0.123456789012, 2.0, -1 / 3], dtype=torch.float64)

    def forward(self, x):
        return self.body(x * 0.123456789012345 + self.offset)


class Flow(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("scale", torch.rand(3, 3).t()[1], persistent=False)

    def forward(self, x):
        self.calls.add_(1)
        y = self.fc(x) * self.scale
        with torch.no_grad():
            stopped = y * 2
        y = torch.cond(x.sum() > 0, lambda a: a.sin(), lambda a: a.cos() * 2, (y,))
        _, y = while_loop(
            lambda i, y: i < 3, lambda i, y: (i + 1, (y * x).tanh() + y), (torch.tensor(0), y)
        )
        top, places = y.max(1)
        rest = y.split(2, 1)[0].reshape(x.shape[0] * 2).clamp(max=float("inf"))
        mask = torch.full((3,), True)
        return (
            (1 - top * stopped[:, 0]).sum()
            + rest.sum()
            + (y[:, places] / 2).sum()
            + y[0, mask].sum()
        )


def agrees(loaded, model, x, engines=ENGINES):
    """The file's own weights give eager's output, buffers and gradients, to the last digits."""
    names = [v.name for v in loaded.graph.inputs if not v.type.is_object]
    (argument,) = set(names) - set(loaded.weights)
    parameters = {k: v for k, v in model.named_parameters() if k in loaded.weights}
    gradient = irc.differentiate(loaded.graph, [argument, *parameters])
    x = x.clone().requires_grad_()
    before = {key: value.clone() for key, value in model.state_dict().items()}
    want = model(x)
    grads = torch.autograd.grad(want.sum(), [x, *parameters.values()])
    for engine in engines.values():
        values = {
            key: torch.tensor(value) if isinstance(value, np.ndarray) else value
            for key, value in loaded.weights.items()
        }
        values[argument] = x.detach()
        results = engine(gradient.joint)(*map(values.get, gradient.inputs), torch.ones_like(want))
        assert_same(results, [want, *grads], 1e-12)
        for key, buffer in model.named_buffers():
            assert_same(values.get(key, buffer), buffer, 1e-12, key)
    model.load_state_dict(before)


def example():
    return torch.randn(5, 3, dtype=torch.float64)


SAVERS = {
    "scripted": lambda model, x, path: torch.jit.script(model).save(path),
    "traced": lambda model, x, path: torch.jit.trace(model, x).save(path),
    "frozen": lambda model, x, path: torch.jit.freeze(
        torch.jit.trace(model.eval(), x), optimize_numerics=False
    ).save(path),
    "exported": lambda model, x, path: torch.export.save(torch.export.export(model, (x,)), path),
    "decomposed": lambda model, x, path: torch.export.save(
        torch.export.export(model, (x,)).run_decompositions(), path
    ),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", SAVERS)
def test_a_saved_model_is_exact(kind, tmp_path):
    model, x, path = Net().double(), example(), tmp_path / "model.pt2"
    SAVERS[kind](model, x, path)
    agrees(irc.load_model(path), model, x)

    # The text and the weights then serve without the file, and so does the file alone.
    text, weights, given, out = (tmp_path / n for n in ("m.ir", "w.npz", "x.npz", "out.npz"))
    command("import", path, "-o", text, "--weights", weights)
    np.savez(given, x=x.numpy())
    for source in ([path], [text, "--inputs", weights]):
        command("run", *source, "--inputs", given, "-o", out)
        assert_same(torch.tensor(np.load(out)["output0"]), model(x), 1e-12)


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    model, path = Flow().double(), tmp_path_factory.mktemp("flow") / "flow.pt2"
    rows = torch.export.Dim.AUTO(max=64)
    torch.export.save(torch.export.export(model, (example(),), dynamic_shapes=[{0: rows}]), path)
    return model, path


def test_exported_control_flow_follows_the_data(flow):
    model, path = flow
    loaded = irc.load_model(path)
    assert "prim::Loop" in str(loaded.graph)
    for sign, rows in ((1, 4), (-1, 7)):
        agrees(loaded, model, sign * torch.rand(rows, 3, dtype=torch.float64))


@pytest.mark.parametrize("size, message", [((65, 3), "at most 64"), ((4, 1), "size 3 in dim")])
def test_what_export_assumed_of_sizes_is_checked(flow, size, message):
    given = f"x={np.ones(size).tolist()}"
    assert message in command("run", flow[1], "--set", given, status=1).stderr


@pytest.fixture
def saved(tmp_path):
    torch.jit.script(nn.Linear(2, 1)).save(tmp_path / "linear.pt")
    return tmp_path / "linear.pt"


def test_the_weights_are_defaults_for_every_command(saved):
    given = ["--set", "input=[[1.0, 2.0]]"]
    assert (
        "[[3.5]]"
        in command("run", saved, *given, "--set=weight=[[1.0, 1]]", "--set=bias=[0.5]").stdout
    )
    assert "weight" in command("gradcheck", saved, *given).stdout
    assert "profiled_type=Float(1, 2" in command("opt", saved, "-p", "profile", *given).stdout
    assert "weight, bias" in command("check", "-", stdin=saved.read_bytes()).stdout


def test_a_state_dict_is_named_as_such(tmp_path):
    for zipped in (True, False):
        torch.save(Net().state_dict(), tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
        assert "state dict" in command("diff", tmp_path / "w.pt", status=1).stderr
    torch.save(nn.Linear(1, 1), tmp_path / "whole.pt")
    assert "pickled Python object" in command("diff", tmp_path / "whole.pt", status=1).stderr


class Restoring(nn.Module):
    def forward(self, x):
        return x * x

    @torch.jit.export
    def __getstate__(self):
        return self.training

    @torch.jit.export
    def __setstate__(self, state: bool):
        print("the archive's code ran")
        self.training = state


def test_setstate_runs_only_with_trust(tmp_path, capfd):
    torch.jit.script(Restoring()).save(tmp_path / "m.pt")
    with pytest.raises(irc.Error, match="__setstate__(.|\n)*--trust"):
        irc.load(tmp_path / "m.pt")
    assert capfd.readouterr().out == ""
    assert "aten::mul" in command("import", tmp_path / "m.pt", "--trust").stdout


def edited(source, target, edit):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, edit(name, old.read(name)))
    return target


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_in_an_exported_file_is_unpickled_or_evaluated(flow, tmp_path):
    marker = tmp_path / "marker"
    code = json.dumps(f"open({str(marker)!r}, 'w')")

    def planted(name, data):
        if name.endswith("models/model.json"):
            data = data.replace(b'"guards_code": [', f'"guards_code": [{code}], "_": ['.encode())
            return data.replace(b'"expr_str": ', f'"expr_str": {code}, "_": '.encode())
        return pickle.dumps(Touch(marker)) if "sample_inputs" in name else data

    def pickled(name, data):
        data = pickle.dumps(Touch(marker)) if name.endswith("weight_0") else data
        return data.replace(b'"use_pickle": false', b'"use_pickle": true')

    assert irc.load(edited(flow[1], tmp_path / "a.pt2", planted)).uses("prim::If")
    with pytest.raises(irc.Error, match="is pickled"):
        irc.load(edited(flow[1], tmp_path / "b.pt2", pickled), trust=True)
    assert not marker.exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda name, data: data[:5] if name.endswith("weight_0") else data,
        lambda name, data: data[:-9] if name.endswith("model.json") else data,
        lambda name, data: data.replace(b'"nodes"', b'"edges"'),
        lambda name, data: data.replace(b"torch.ops.aten.sin.default", b"os.getcwd"),
    ],
)
def test_a_damaged_file_is_refused(flow, tmp_path, damage):
    with pytest.raises(irc.Error, match="damaged.pt2: error"):
        irc.load(edited(flow[1], tmp_path / "damaged.pt2", damage))


def test_a_truncated_archive_is_refused(saved):
    saved.write_bytes(saved.read_bytes()[:600])
    assert "damaged" in command("diff", saved, status=1).stderr


class Stopped(nn.Module):
    def __init__(self, mode):
        super().__init__()
        self.mode = mode
        self.register_buffer("angles", torch.ones(2))

    def forward(self, x):
        with torch.no_grad():
            scale = (x if self.mode == "input" else self.angles).sin()
        return x * x.detach() + scale * x


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_decomposing_loses_no_stop_silently(tmp_path):
    x, path = torch.ones(2, requires_grad=True), tmp_path / "model.pt2"
    SAVERS["decomposed"](Stopped("buffer"), x, path)
    agrees(irc.load_model(path), Stopped("buffer"), x)
    SAVERS["decomposed"](Stopped("input"), x, path)
    with pytest.raises(irc.Error, match="has dropped the grad mode"):
        irc.load_model(path)
