"""The bridge to PyTorch: model files in, Python source out, and training through autograd."""

from irc.errors import Error

try:
    import torch  # noqa: F401
except ImportError as failure:
    raise Error(
        f"this needs PyTorch, which cannot be imported: {failure}",
        hint="pip install 'irc-autodiff[torch]'",
    ) from None

from irc.torch.compiled import compile

__all__ = ["compile"]
