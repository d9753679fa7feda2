"""Long runs over many scenes, which resume, and which shards or a Ray cluster can share."""
