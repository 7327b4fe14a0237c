"""What makes training fast and safe: devices, backbones, the feature cache and checkpoints."""
