"""The limits, optional metrics and judges of an evaluation, known without PyTorch."""

from reground.spec.source import BUNDLED_MODEL

MOST_SEEDS = 32
METRICS = ("clip", "pickscore", "fid")
JUDGES = {
    "clip": "openai/clip-vit-base-patch32",
    "pickscore": "yuvalkirstain/PickScore_v1",
    "fid": "inception",
    "masks": "facebook/sam-vit-base",
    "answers": "Salesforce/blip-vqa-base",
    "choices": "sentence-transformers/all-mpnet-base-v2",
}


def default_metrics(benchmark: str, model: str) -> list[str]:
    """CLIP knows photographs, and says nothing about the bundled models' figures."""
    return [] if BUNDLED_MODEL in (benchmark.partition("-")[0], model.removesuffix("-flux")) else ["clip"]
