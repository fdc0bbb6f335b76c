"""Each file matches the images that its thread draws from a queue, for one kind of rule."""
