"""Every `torch.nn` layer and loss, traced and scripted, against eager autograd on both engines."""

import pytest
import torch
from support.programs import check
from torch import nn
from torch.nn.utils import rnn

pytestmark = pytest.mark.filterwarnings("ignore")


def floats(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def chances(*shape):
    return floats(*shape).sigmoid().detach().requires_grad_()


def signs(*shape):
    return floats(*shape).detach().sign()


def image(dims, channels=4):
    return floats(2, channels, *(5, 4, 3)[:dims])


class Caller(nn.Module):
    """Fixes how many arguments a layer gets: scripted alone, its optional ones would be inputs."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, a):
        return self.layer(a)


class CallerOfTwo(Caller):
    def forward(self, a, b):
        return self.layer(a, b)


class CallerOfThree(Caller):
    def forward(self, a, b, c):
        return self.layer(a, b, c)


class CallerOfFour(Caller):
    def forward(self, a, b, c, d):
        return self.layer(a, b, c, d)


class Packed(Caller):
    def forward(self, x, lengths):
        output, _ = self.layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return rnn.pad_packed_sequence(output)[0]


class Masked(Caller):
    def forward(self, x, padding):
        return self.layer(x, x, x, padding, need_weights=False)[0]


class Unpooled(Caller):
    def forward(self, values, indices):
        return self.layer(values, indices, [5, 4, 3][: values.dim() - 2])


def pooled(dims):
    values, indices = getattr(nn, f"MaxPool{dims}d")(2, return_indices=True)(image(dims))
    return values.detach().requires_grad_(), indices


def fractional(layer, dims):
    return layer(2, 2, _random_samples=torch.rand(2, 4, dims, dtype=torch.float64))


_ACTIVATIONS = """CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh Identity LeakyReLU
    LogSigmoid Mish PReLU ReLU ReLU6 SELU SiLU Sigmoid Softplus Softshrink Softsign Tanh Tanhshrink
    Flatten Softmax2d"""
_FOR_EACH_RANK = """
    AdaptiveAvgPool{n}d(3)
    AdaptiveMaxPool{n}d(3)
    AvgPool{n}d(2, padding=1)
    MaxPool{n}d(2, 1)
    LPPool{n}d(2, 2)
    Conv{n}d(4, 2, 2, 2, 1, groups=2)
    ConvTranspose{n}d(4, 2, 2, 2, output_padding=1)
    CircularPad{n}d(1)
    ConstantPad{n}d(1, 0.5)
    ReflectionPad{n}d(2)
    ReplicationPad{n}d(2)
    ZeroPad{n}d(1)
    InstanceNorm{n}d(4)
"""

# Each line is a layer, a colon, and its arguments.
LAYERS = [
    *(f"{name}(): floats(2, 3, 4)" for name in _ACTIVATIONS.split()),
    *(
        f"{line.strip().format(n=n)}: image({n})"
        for line in _FOR_EACH_RANK.strip().splitlines()
        for n in (1, 2, 3)
    ),
    *"""
    GELU('tanh'): floats(5)
    Sequential(Linear(3, 3), ReLU(inplace=True)): floats(2, 3)
    Threshold(0.1, 2.0): floats(5)
    Softmax(1): floats(2, 3)
    Softmin(0): floats(2, 3)
    LogSoftmax(-1): floats(2, 3)
    Unflatten(1, (2, 2)): floats(3, 4)
    Linear(3, 2): floats(2, 4, 3)
    Bilinear(3, 2, 4): floats(5, 3), floats(5, 2)
    Embedding(5, 3, padding_idx=1): torch.tensor([[0, 1], [4, 4]])
    EmbeddingBag(5, 3): torch.tensor([[0, 1], [4, 4]])
    EmbeddingBag(5, 3, mode='max'): torch.tensor([0, 1, 4, 2]), torch.tensor([0, 1])
    CosineSimilarity(): floats(2, 3), floats(2, 3)
    PairwiseDistance(): floats(2, 3), floats(2, 3)
    Conv2d(4, 2, (2, 3), padding='same', dilation=(1, 2)): image(2)
    Conv2d(4, 2, 3, padding=1, padding_mode='reflect', bias=False): floats(4, 3, 3)
    fractional(FractionalMaxPool2d, 2): image(2)
    fractional(FractionalMaxPool3d, 3): floats(2, 4, 5, 4, 4)
    Fold((4, 4), 2): floats(2, 8, 9)
    Unfold(2, padding=1): image(2)
    ChannelShuffle(2): image(2)
    PixelShuffle(2): image(2)
    PixelUnshuffle(2): floats(1, 2, 4, 2)
    Upsample(scale_factor=1.5, mode='linear'): image(1)
    Upsample((3, 7), mode='bicubic'): image(2)
    Upsample(4, mode='trilinear', align_corners=True): image(3)
    UpsamplingBilinear2d(scale_factor=2): image(2)
    UpsamplingNearest2d((7, 3)): image(2)
    GroupNorm(2, 4): image(2)
    LayerNorm((5, 4)): image(2)
    LayerNorm(4, elementwise_affine=False): image(2)
    RMSNorm(4): image(2)
    LocalResponseNorm(3): image(2)
    BatchNorm1d(4, affine=False, track_running_stats=False): floats(3, 4)
    RNNCell(3, 2, nonlinearity='relu'): floats(2, 3)
    GRUCell(3, 2): floats(2, 3), floats(2, 2)
    LSTMCell(3, 2): floats(3)
    RNN(3, 2, 2, bias=False): floats(4, 2, 3)
    GRU(3, 2, bidirectional=True, batch_first=True): floats(2, 4, 3)
    LSTM(3, 4, 2, proj_size=2): floats(4, 3)
    Packed(LSTM(3, 2, bidirectional=True)): floats(4, 3, 3), torch.tensor([2, 4, 1])
    Packed(GRU(3, 2)): floats(3, 2, 3), torch.tensor([3, 2])
    MultiheadAttention(4, 2, add_bias_kv=True, kdim=3): floats(3, 4), floats(5, 3), floats(5, 4)
    Masked(MultiheadAttention(4, 2, batch_first=True)): floats(2, 3, 4), torch.eye(2, 3) > 0
    Transformer(4, 2, 1, 1, 6, 0.0): floats(3, 2, 4), floats(2, 2, 4)
    L1Loss(): floats(2, 3), floats(2, 3)
    MSELoss(reduction='sum'): floats(2, 3), floats(2, 3)
    SmoothL1Loss(): floats(2, 3), floats(2, 3)
    HuberLoss(delta=0.5): floats(2, 3), floats(2, 3)
    BCELoss(): chances(2, 3), chances(2, 3)
    BCEWithLogitsLoss(pos_weight=torch.rand(3)): floats(2, 3), chances(2, 3)
    KLDivLoss(reduction='batchmean'): floats(2, 3), chances(2, 3)
    NLLLoss(torch.rand(3)): floats(2, 3, 2, 1), torch.tensor([[[0], [2]], [[1], [-100]]])
    CrossEntropyLoss(label_smoothing=0.1): floats(2, 3), torch.tensor([0, 2])
    PoissonNLLLoss(full=True): floats(4), 3 * chances(4)
    SoftMarginLoss(): floats(4), signs(4)
    HingeEmbeddingLoss(): floats(4), signs(4)
    MarginRankingLoss(): floats(4), floats(4), signs(4)
    CosineEmbeddingLoss(): floats(4, 3), floats(4, 3), signs(4)
    MultiMarginLoss(2): floats(2, 3), torch.tensor([0, 2])
    MultiLabelMarginLoss(): floats(2, 3), torch.tensor([[0, 2, -1], [1, -1, 0]])
    MultiLabelSoftMarginLoss(): floats(2, 3), signs(2, 3).relu()
    TripletMarginLoss(swap=True): floats(2, 3), floats(2, 3), floats(2, 3)
    CTCLoss(): floats(4, 2, 3).log_softmax(2), *map(torch.tensor, ([1, 2, 2], [4, 3], [2, 1]))
    """.strip().splitlines(),
]
# These behave differently in training, where they change their buffers.
WITH_STATISTICS = [
    *(f"BatchNorm{n}d(4): image({n})" for n in (1, 2, 3)),
    "BatchNorm1d(4, momentum=None): floats(3, 4)",
    "InstanceNorm2d(4, affine=True, track_running_stats=True): image(2)",
]
# These are random in training.
IN_EVALUATION = [
    *(f"Dropout{n}d(): image({n})" for n in (1, 2, 3)),
    *(
        f"{name}(): image(2)"
        for name in ("Dropout", "AlphaDropout", "FeatureAlphaDropout", "RReLU")
    ),
    "TransformerEncoderLayer(4, 2, 6, batch_first=True, norm_first=True): floats(2, 3, 4)",
    "LSTM(3, 2, 2, dropout=0.5): floats(3, 2, 3)",
]
# PyTorch cannot script these.
TRACED_ONLY = [
    *(f"Unpooled(MaxUnpool{n}d(2)): *pooled({n})" for n in (1, 2, 3)),
    "GaussianNLLLoss(): floats(2, 3), floats(2, 3), chances(2, 3)",
    "AdaptiveLogSoftmaxWithLoss(4, 6, [2], 2.0): floats(3, 4), torch.tensor([0, 3, 5])",
    "TripletMarginWithDistanceLoss(): floats(2, 3), floats(2, 3), floats(2, 3)",
    "LinearCrossEntropyLoss(4, 3): floats(2, 4), torch.tensor([0, 2])",
    "utils.parametrizations.weight_norm(Conv1d(4, 2, 2)): image(1)",
    "utils.parametrizations.spectral_norm(Linear(4, 2)).eval(): floats(3, 4)",
]


def check_line(line, trace, training=None):
    torch.manual_seed(0)
    layer, args = (eval(f"({part},)", vars(nn) | globals()) for part in line.split(": "))
    layer = (Caller, CallerOfTwo, CallerOfThree, CallerOfFour)[len(args) - 1](*layer).double()
    check(layer if training is None else layer.train(training), [args], trace=trace)


both_ways = pytest.mark.parametrize("trace", [True, False], ids=["traced", "scripted"])


def name_of(line):
    return line.partition(": ")[0].strip()


@both_ways
@pytest.mark.parametrize("line", LAYERS, ids=name_of)
def test_layer(line, trace):
    check_line(line, trace)


@both_ways
@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize("line", WITH_STATISTICS, ids=name_of)
def test_layer_with_statistics(line, training, trace):
    check_line(line, trace, training)


@both_ways
@pytest.mark.parametrize("line", IN_EVALUATION, ids=name_of)
def test_random_layer_in_evaluation(line, trace):
    check_line(line, trace, training=False)


@pytest.mark.parametrize("line", TRACED_ONLY, ids=name_of)
def test_layer_that_cannot_be_scripted(line):
    check_line(line, trace=True)


@pytest.mark.parametrize(
    "layer",
    [nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(3), nn.MaxPool2d(2), nn.ReflectionPad2d(1)],
    ids=str,
)
def test_input_is_not_saved_for_its_sizes(layer):
    saved = check(layer, [(image(2),)], trace=True).backward.inputs[:-1]
    assert not [value for value in saved if value.type.holds_float]


def test_attention_does_not_save_its_weights():
    def attend(query, key, value):
        return nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)

    args = floats(1, 2, 3, 4), floats(1, 2, 5, 4), floats(1, 2, 5, 4)
    saved = check(attend, [args], trace=True, modes=("reverse", "jvp")).backward.inputs[:-1]
    assert sum(value.type.holds_tensor for value in saved) == 3


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
def test_traced_batch_norm_takes_an_empty_batch(training):
    layer = nn.BatchNorm1d(4).double().train(training)
    check(layer, [(floats(3, 4),), (floats(0, 4),)], trace=True)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(4, 2, 6, dropout=0.0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2)

    def forward(self, x: torch.Tensor, padding: torch.Tensor | None):
        return self.layers(x, src_key_padding_mask=padding)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
def test_scripted_stack_of_encoder_layers(training, frozen):
    """Each layer asks whether the last one's result requires grad, to choose its fast path."""
    padding = torch.tensor([[False, False, True], [False, False, False]])
    model = Encoder().double().train(training).requires_grad_(not frozen)
    check(model, [(floats(2, 3, 4), padding), (floats(2, 3, 4), None)])
