"""All that the clients need of PyTorch when they are given plain pointers."""


class Tensor:
    pass
