"""Tiny random models of the classes whose published weights the tests do not download."""

from unittest.mock import patch

import torch
import transformers as tf
from support import DATA
from torch_fidelity import feature_extractor_inceptionv3 as module

LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = LAYERS | {"image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}


def save(folder, model_class, config, *processors):
    torch.manual_seed(0)
    for part in (model_class(config), *processors):
        part.save_pretrained(folder)
    return str(folder)


def clip_tokenizer():
    return tf.CLIPTokenizer.from_pretrained(DATA / "gligen-2023" / "tokenizer")


def clip(folder):
    config = tf.CLIPConfig(
        text_config=LAYERS | {"vocab_size": 541, "eos_token_id": 2}, vision_config=VISION, projection_dim=8
    )
    return save(
        folder,
        tf.CLIPModel,
        config,
        clip_tokenizer(),
        tf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=SQUARE),
    )


def owl(folder):
    config = tf.Owlv2Config(text_config=LAYERS | {"vocab_size": 541}, vision_config=VISION, projection_dim=16)

    def tamed(config):
        model = tf.Owlv2ForObjectDetection(config)
        for name, parameter in model.named_parameters():
            if "_head." in name:
                torch.nn.init.normal_(parameter, std=0.1)
        return model

    return save(folder, tamed, config, clip_tokenizer(), tf.Owlv2ImageProcessorPil(size=SQUARE))


def blip(folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "yes", "no", "is", "this", "a"]
    text = LAYERS | {
        "vocab_size": len(words),
        "encoder_hidden_size": 16,
        "bos_token_id": 2,
        "sep_token_id": 3,
        "eos_token_id": 3,
    }
    tokenizer = tf.BertTokenizer({word: index for index, word in enumerate(words)})
    config = tf.BlipConfig(text_config=text, vision_config=VISION)
    return save(folder, tf.BlipForQuestionAnswering, config, tokenizer, tf.BlipImageProcessorPil(size=SQUARE))


def sam(folder):
    config = tf.SamConfig(
        vision_config=VISION
        | {"output_channels": 32, "num_pos_feats": 16, "mlp_dim": 16, "window_size": 2, "global_attn_indexes": [0]},
        prompt_encoder_config={"hidden_size": 32, "image_size": 32, "patch_size": 8},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 16, "num_attention_heads": 2},
    )
    return save(folder, tf.SamModel, config, tf.SamImageProcessorPil(size={"longest_edge": 32}, pad_size=SQUARE))


def inception(path):
    torch.manual_seed(0)
    with (
        patch.object(module, "load_state_dict_from_url"),
        patch.object(module.FeatureExtractorInceptionV3, "load_state_dict"),
    ):
        model = module.FeatureExtractorInceptionV3("random", ["2048"])
    for parameter in model.parameters():
        if parameter.ndim == 4:
            torch.nn.init.kaiming_normal_(parameter)
    torch.save(model.state_dict(), path)
    return str(path)
