"""The forward model of a lensless camera, and the operations on its images and spectra.

Terms that every module uses:

- Images are planar, `(..., channels, height, width)`. A `Shape` is `(height, width)` in pixels.
- The *canvas* is the periodic grid of the FFTs. Its top left corner is the sensor; the rest is the *margin*.
- A *spectrum* is the `rfft2` of an image on a canvas: `(..., canvas height, canvas width // 2 + 1)`.
- *Amplitudes* are a spectrum divided by the canvas's pixel count.
- A *narrow* spectrum omits its last columns, which are zero.
"""
