"""Move weights between two existing models, and keep them only if the models then agree."""
