"""The limits, optional metrics and judges of an evaluation, known without PyTorch."""

from reground.spec.source import BUNDLED_MODEL, BUNDLED_MODELS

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
    return [] if benchmark.partition("-")[0] == BUNDLED_MODEL or model in BUNDLED_MODELS else ["clip"]
