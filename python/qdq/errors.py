"""What QDQ raises and warns with."""


class QDQError(Exception):
    """QDQ refuses a model, a recipe, a file or an input. The message names the cause."""


class QDQWarning(UserWarning):
    """Something works, but not as well as it might, such as an operator left to PyTorch."""
