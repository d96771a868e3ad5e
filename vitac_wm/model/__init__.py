"""The world model: an autoencoder for each frame, and a view-aware diffusion transformer."""
