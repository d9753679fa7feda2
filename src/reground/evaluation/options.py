"""The optional metrics and their models, known without PyTorch."""

METRICS = ("clip", "pickscore", "fid")
JUDGES = {
    "clip": "openai/clip-vit-base-patch32",
    "pickscore": "yuvalkirstain/PickScore_v1",
    "fid": "inception",
    "masks": "facebook/sam-vit-base",
    "answers": "Salesforce/blip-vqa-base",
    "choices": "sentence-transformers/all-mpnet-base-v2",
}
