"""A small convolutional generator of pictures, after DCGAN (Radford, Metz and Chintala 2016)."""

from torch import nn

LATENT = 32
_CHANNELS = 32
_MIN_SIDE = 4


def generator(shape: tuple[int, ...]) -> nn.Module:
    """From noise of shape (rows, `LATENT`) to pictures of `shape`, with values from −1 to 1."""
    channels, height, width = shape
    coarse = (_CHANNELS, *(max(_MIN_SIDE, -(-side // 4)) for side in (height, width)))
    return nn.Sequential(
        nn.Linear(LATENT, coarse[0] * coarse[1] * coarse[2]),
        nn.Unflatten(1, coarse),
        nn.BatchNorm2d(_CHANNELS),
        nn.ReLU(),
        nn.ConvTranspose2d(_CHANNELS, _CHANNELS // 2, 4, stride=2, padding=1),
        nn.BatchNorm2d(_CHANNELS // 2),
        nn.ReLU(),
        nn.Conv2d(_CHANNELS // 2, channels, 3, padding=1),
        # Enlarging a half-size picture leaves no room for patterns that only a model can see.
        nn.Upsample((height, width), mode="bilinear"),
        nn.Tanh(),
    )
