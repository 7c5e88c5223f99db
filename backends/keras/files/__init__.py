"""Read Keras files, from Keras 2.0 on."""
