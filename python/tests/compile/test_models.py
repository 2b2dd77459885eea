"""Small models of many families, as their libraries write them, train as in eager."""

import pytest
import torch
import torch.nn.functional as F
from eagerly import like_eager, training

TEXT = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
DECODER = {**TEXT, "num_key_value_heads": 1, "head_dim": 8, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BOTH = {"vocab_size": 40, "d_model": 16, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BOTH |= {
    f"{side}_{key}": n
    for side in ("encoder", "decoder")
    for key, n in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 24))
}
BOTH |= {"decoder_start_token_id": 1}


def tokens():
    ids = torch.randint(3, 40, (3, 8))
    mask = (torch.arange(8) < torch.tensor([[8], [5], [6]])).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def classified():
    return {**tokens(), "labels": torch.randint(2, (3,))}


def speech():
    return {"input_features": torch.randn(2, 8, 20), "labels": torch.randint(3, 40, (2, 5))}


def pictures():
    return {"pixel_values": torch.randn(2, 3, 32, 32), "labels": torch.randint(2, (2,))}


TRANSFORMERS = {
    "LlamaForCausalLM": (DECODER, tokens),
    "Qwen3ForCausalLM": (DECODER, tokens),
    "Gemma2ForCausalLM": ({**DECODER, "sliding_window": 4}, tokens),
    "MixtralForCausalLM": ({**DECODER, "num_local_experts": 3}, tokens),
    "MambaForCausalLM": ({"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 1, "state_size": 4}, tokens),
    "BloomForCausalLM": ({"vocab_size": 40, "hidden_size": 16, "n_layer": 1, "n_head": 2}, tokens),
    "T5ForConditionalGeneration": (
        {
            "vocab_size": 40,
            "d_model": 16,
            "d_kv": 8,
            "d_ff": 24,
            "num_layers": 1,
            "num_heads": 2,
            "decoder_start_token_id": 0,
        },
        tokens,
    ),
    "BartForConditionalGeneration": (BOTH, tokens),
    "WhisperForConditionalGeneration": ({**BOTH, "num_mel_bins": 8, "max_source_positions": 10}, speech),
    "DebertaV2ForSequenceClassification": (
        {**TEXT, "relative_attention": True, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 16},
        classified,
    ),
    "SegformerForImageClassification": (
        {"num_encoder_blocks": 2, "depths": [1, 1], "hidden_sizes": [8, 16], "sr_ratios": [2, 1], "drop_path_rate": 0.0}
        | {"patch_sizes": [7, 3], "strides": [4, 2], "num_attention_heads": [1, 2], "mlp_ratios": [2, 2]},
        pictures,
    ),
}
TIMM = {
    "test_vit": {"img_size": 32},
    "test_convnext": {},
    "test_efficientnet": {},
    "test_nfnet": {},
    "test_mambaout": {},
    "swin_tiny_patch4_window7_224": {
        "img_size": 32,
        "window_size": 4,
        "embed_dim": 12,
        "depths": (2, 2),
        "num_heads": (1, 2),
        "drop_path_rate": 0.0,
    },
}
TORCHVISION = {
    "DenseNet": {"growth_rate": 4, "block_config": (2, 2), "num_init_features": 8},
    "ShuffleNetV2": {"stages_repeats": [1, 2, 1], "stages_out_channels": [4, 8, 8, 16, 16]},
    "MobileNetV2": {"width_mult": 0.25, "inverted_residual_setting": [[1, 16, 1, 1], [2, 24, 2, 2]]},
}


def trained(compile, net, loss_of, batch):
    for module in net.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    opt = torch.optim.SGD(net.train().parameters(), lr=0.01, momentum=0.9)
    step, batches = compile(training(opt, loss_of)), [batch() for _ in range(4)]
    return [step(each) for each in batches], net


def classifying(compile, net):
    """In float64, since a batch norm over a few values magnifies rounding."""
    net.double()
    return trained(
        compile, net, lambda given: F.cross_entropy(net(given["pixel_values"].double()), given["labels"]), pictures
    )


@pytest.mark.parametrize("name", TRANSFORMERS)
@like_eager
def test_transformers(compile, name):
    kind, (options, batch) = getattr(pytest.importorskip("transformers"), name), TRANSFORMERS[name]
    config = kind.config_class(**options)
    config.update({key: 0.0 for key, value in config.to_dict().items() if "dropout" in key and value})
    net = kind(config)
    return trained(compile, net, lambda given: net(**given).loss, batch)


@pytest.mark.parametrize("name", TIMM)
@like_eager
def test_timm(compile, name):
    return classifying(compile, pytest.importorskip("timm").create_model(name, num_classes=2, **TIMM[name]))


@pytest.mark.parametrize("name", TORCHVISION)
@like_eager
def test_torchvision(compile, name):
    kind = getattr(pytest.importorskip("torchvision").models, name)
    return classifying(compile, kind(num_classes=2, **TORCHVISION[name]))
