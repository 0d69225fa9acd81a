"""Small `transformers` architectures with random weights, traced, against eager autograd."""

import pytest
import torch
from support.programs import check

import irc
from irc.ir.op import TABLE

transformers = pytest.importorskip("transformers")

VOCABULARY = 40
SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 32,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
GROUPED = SMALL | {"num_key_value_heads": 1, "head_dim": 8}
SEQ2SEQ = {
    "vocab_size": VOCABULARY,
    "d_model": 16,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 24,
    "decoder_ffn_dim": 24,
    "pad_token_id": 1,
}
PICTURES = {"image_size": 16, "patch_size": 4}


def tokens():
    return torch.randint(3, VOCABULARY, (2, 6))


def text():
    return {"input_ids": tokens(), "attention_mask": torch.tensor([[1] * 6, [1] * 4 + [0] * 2])}


def translation():
    return text() | {"decoder_input_ids": tokens()[:, :4]}


def pictures():
    return {"pixel_values": torch.randn(2, 3, 16, 16)}


def sound():
    return {"input_values": torch.randn(2, 60)}


def speech():
    return {"input_features": torch.randn(2, 4, 16), "decoder_input_ids": tokens()}


ARCHITECTURES = {
    "albert": (text, SMALL | {"embedding_size": 8}),
    "bart": (translation, SEQ2SEQ | {"max_position_embeddings": 32}),
    "bloom": (text, SMALL),
    "clip": (
        lambda: text() | pictures(),
        {"text_config": SMALL, "vision_config": SMALL | PICTURES, "projection_dim": 8},
    ),
    "convnext": (pictures, {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}),
    "deberta-v2": (
        text,
        SMALL | {"relative_attention": True, "position_buckets": 4, "pos_att_type": ["p2c", "c2p"]},
    ),
    "distilbert": (text, SMALL | {"hidden_dim": 24}),
    "electra": (text, SMALL | {"embedding_size": 8}),
    "falcon": (text, SMALL),
    "gemma2": (text, GROUPED | {"sliding_window": 3}),
    "gpt_neox": (text, SMALL),
    "gptj": (text, SMALL | {"rotary_dim": 4}),
    "llama": (text, GROUPED),
    "mamba": (text, SMALL | {"state_size": 4}),
    "mistral": (text, GROUPED | {"sliding_window": 3}),
    "mixtral": (text, GROUPED | {"num_local_experts": 3}),
    "mobilenet_v2": (pictures, {"depth_multiplier": 0.1, "finegrained_output": False}),
    "opt": (text, SMALL | {"ffn_dim": 24, "word_embed_proj_dim": 8}),
    "qwen2": (text, GROUPED),
    "roberta": (text, SMALL),
    "segformer": (
        pictures,
        {
            "num_encoder_blocks": 2,
            "depths": [1, 1],
            "hidden_sizes": [8, 16],
            "sr_ratios": [2, 1],
            "num_attention_heads": [1, 2],
        },
    ),
    "swin": (
        pictures,
        {
            "image_size": 16,
            "patch_size": 2,
            "embed_dim": 8,
            "depths": [2, 1],
            "num_heads": [2, 2],
            "window_size": 4,
        },
    ),
    "t5": (
        translation,
        {
            "vocab_size": VOCABULARY,
            "d_model": 16,
            "d_kv": 8,
            "d_ff": 24,
            "num_layers": 1,
            "num_heads": 2,
        },
    ),
    "wav2vec2": (
        sound,
        SMALL
        | {
            "conv_dim": [8, 8],
            "conv_stride": [3, 2],
            "conv_kernel": [4, 3],
            "num_conv_pos_embeddings": 4,
            "num_conv_pos_embedding_groups": 2,
        },
    ),
    "whisper": (
        speech,
        SEQ2SEQ | {"num_mel_bins": 4, "max_source_positions": 8, "max_target_positions": 16},
    ),
    "xlnet": (
        text,
        {"vocab_size": VOCABULARY, "d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 24},
    ),
}


class Positional(torch.nn.Module):
    """Takes a model's inputs by position, and gives its first result."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs)))[0]


def built(name, **options):
    """The model, and its arguments."""
    make_inputs, sizes = ARCHITECTURES[name]
    config = transformers.AutoConfig.for_model(name, **sizes, use_cache=False)
    model = transformers.AutoModel.from_config(config, **options).eval()
    with torch.no_grad():  # The initial weights are too small, or zero, to show a wrong gradient.
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.2)
    inputs = make_inputs()
    return Positional(model, list(inputs)), tuple(inputs.values())


@pytest.fixture(autouse=True, scope="module")
def _bloom_gelu():
    """Bloom's activation is an `autograd.Function`, whose body no trace holds."""

    @irc.rule("^GeLUFunction")
    def gelu(x):
        return torch.nn.functional.gelu(x, approximate="tanh")

    yield
    TABLE.restore("python::GeLUFunction")


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture(name):
    model, args = built(name)
    assert check(model, [args], trace=True).grads
