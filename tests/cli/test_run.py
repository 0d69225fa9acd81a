"""`irc run`, and the values that commands take."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from support.commands import (
    CONTAINER_VALUES,
    CONTAINERS,
    FIXED_POINT,
    PRODUCT,
    ROOT,
    TYPED,
    cli,
    floats,
    of_x,
    refusal,
    scripted,
)

from irc.cli import archives


def test_run_matches_pytorch():
    model = runpy.run_path(str(ROOT / "examples/programs.py"))["FixedPoint"](2)
    safetensors.numpy.save_file({"weight": model.weight.detach().numpy()}, "weights.safetensors")
    np.savez("in.npz", x=floats(1, -2), tolerance=1e-5)
    files = "--inputs weights.safetensors --inputs in.npz"
    assert cli(f"run {FIXED_POINT} {files} --backend numpy -o out.npz").output == ""
    expected = model(torch.tensor([1.0, -2.0]), 1e-5).detach()
    np.testing.assert_allclose(np.load("out.npz")["output0"], expected, atol=1e-5)


def test_run_prints_results_apart_from_what_the_program_prints():
    source = "def f(x, word: str):\n    print(word)\n    return x + x, (x.size(), None)\n"
    result = cli("run g.ir --set x=[1.5,2] --set word=hello", scripted(source))
    assert result.stdout == "output0: float32[2] = [3., 4.]\noutput1 = [2]\noutput2 = None\n"
    assert result.stderr == "hello\n"


def test_run_with_containers():
    np.savez("in.npz", **{"xs/0": 1.0, "xs/1": 2.0, "d/a": 3.0, "pair/0": 0.5, "pair/1": 4})
    for values in (CONTAINER_VALUES, "--inputs in.npz"):
        cli(f"run g.ir {values} -o out.npz", scripted(CONTAINERS))
        assert dict(np.load("out.npz")) == {
            "output0": 8,
            "output1/0": 64,
            "output1/1": 1,
            "output2/twice": 16,
            "output3": 4,
        }
    assert "= 9." in cli(f"run g.ir {CONTAINER_VALUES} --set bias=1.0").stdout


def test_run_shows_the_attributes_that_the_program_sets():
    graph = """graph(%self : __torch__.Counter, %x : Tensor):
  %old : Tensor = prim::GetAttr[name="total"](%self)
  %new : Tensor = aten::mul(%old, %x)
   = prim::SetAttr[name="total"](%self, %new)
  return (%old)
"""
    text = cli("run g.ir --set total=2 --set x=3", graph).stdout
    assert text == "output0: int64[] = 2\ntotal: int64[] = 6\n"


def test_later_values_override():
    np.savez("first.npz", x=1.0, y=1.0)
    np.savez("second.npz", x=np.array(2.0, ">f8"), y=2.0)
    line = "run g.ir --set y=5.0 --inputs first.npz --inputs second.npz"
    assert cli(line, PRODUCT).stdout.endswith("= 10.\n")


def test_true_names_serve_for_emitted_text():
    np.savez("in.npz", **{"0.weight": 2.0, "y": 3.0})
    assert "= 6." in cli("run g.ir --inputs in.npz", PRODUCT.replace("x.1", "_0.weight")).stdout


def test_a_key_that_is_no_input_gets_a_warning():
    np.savez("in.npz", bais=1.0)
    result = cli(f"run g.ir {CONTAINER_VALUES} --inputs in.npz", scripted(CONTAINERS))
    assert result.stderr == "warning: the graph has no input for 'bais': did you mean 'bias.1'?\n"


@pytest.mark.parametrize(
    "arrays, said",
    [
        ({}, "no value for the input 'x.1' (a float32 tensor of size [2])"),
        ({"x.2": floats(1, 2)}, "'x.2' was given, but is no input: did you mean 'x.1'?"),
        ({"arr_0": floats(1, 2)}, "key the arrays by input name: the files have 'arr_0'"),
        ({"x": np.ones(2)}, "'x.1' must be a float32 tensor of size [2], but is float64"),
        ({"x": floats([1, 2])}, "but is float32 of size [1, 2]"),
        ({"x": floats(1, 2, 3)}, "the input 'x.1' has size [3]"),
        ({"x": np.array([None])}, "in.npz: error: cannot read it"),
    ],
)
def test_arrays_that_do_not_fit(arrays, said):
    np.savez("in.npz", y=floats(1, 2), **arrays)
    assert said in refusal("run g.ir --inputs in.npz", TYPED)


@pytest.mark.parametrize(
    "value, said",
    [
        ("bais=1", "did you mean 'bias.1'?"),
        ("bias=[1,", "the value of 'bias' is not JSON"),
        ("bias=[[1],[2,3]]", "'bias.1' must be a tensor, but is [[1], [2, 3]]"),
        ("pair=[1.0]", "'pair.1' must be of type (Tensor, int)"),
        ("pair=[1.0,2.5]", "'pair.1/1' must be of type int, but is 2.5"),
        (f"pair=[1.0,{2**63}]", "'pair.1/1' must be of type int"),
        ("xs=3", "'xs.1' must be of type Tensor[]"),
        ("d={}", "no key 'a'"),
    ],
)
def test_json_that_does_not_fit(value, said):
    assert said in refusal(f"run g.ir {CONTAINER_VALUES} --set {value}", scripted(CONTAINERS))


@pytest.mark.parametrize("name", ["none.npz", "none.safetensors", "a.npz", "a.safetensors", "a.pt"])
def test_a_values_file_that_cannot_be_read(name):
    Path("a.npz").write_text("not an archive")
    Path("a.safetensors").write_text("not an archive")
    torch.save({"x": torch.ones(2)}, "a.pt")
    message = refusal(f"run g.ir --inputs {name}", PRODUCT)
    assert message.startswith(f"{name}: error: cannot read it")


@pytest.mark.parametrize("name", ["in.npz", "in.safetensors"])
def test_a_values_file_is_known_by_its_contents_and_must_be_whole(name):
    archives.save({"x": floats([1, 2], [3, 4]).T, "y": 2.0}, name)
    whole = Path(name).read_bytes()
    Path("in.bin").write_bytes(whole)
    assert "[[2., 6.],\n [4., 8.]]" in cli("run g.ir --inputs in.bin", PRODUCT).stdout
    for length in range(0, len(whole), 7):
        Path("in.bin").write_bytes(whole[:length])
        assert refusal("run g.ir --inputs in.bin").startswith("in.bin: error: cannot read it")


def test_results_can_go_to_a_device():
    assert cli("run g.ir --set x=2.0 --set y=3.0 -o /dev/null", PRODUCT).output == ""


def test_results_as_safetensors():
    cli("run g.ir --set x=2.0 --set y=3.0 -o out.safetensors", PRODUCT)
    assert safetensors.numpy.load_file("out.safetensors") == {"output0": 6}
    assert "is text" in refusal("run g.ir --set x=2.0 -o out.safetensors", of_x("x, 'word'"))


def test_an_array_that_numpy_cannot_hold_is_named():
    safetensors.torch.save_file({"x": torch.ones(2).bfloat16()}, "in.safetensors")
    assert "'x' is BF16" in refusal("run g.ir --inputs in.safetensors", PRODUCT)
