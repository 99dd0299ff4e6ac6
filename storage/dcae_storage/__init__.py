"""The files: manifests, depth PNGs, the frame cache and the built-in scenes."""
