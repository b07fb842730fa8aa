"""`einsum` and `tensordot` as matmuls, so that quantizers get their factors."""

import string
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# Takes two factors as they are multiplied, and then as the caller gave them.
Matmul = Callable[[Tensor, Tensor, Sequence[Tensor]], Tensor]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[str], str]:
    """Return the letters of each operand and of the result, with letters for an ellipsis too."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    counts = [
        x.dim() - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)
    ]
    spare = spare[: max(counts)]
    if not arrow:
        once = [letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1]
        output = "..." + "".join(sorted(once))
    pairs = zip(terms, counts, strict=True)
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in pairs]
    return terms, output.replace("...", spare)


def _arrange(x: Tensor, letters: str, wanted: str) -> Tensor:
    """Take diagonals, sum over what is not wanted, and put the rest in order."""
    for letter in letters:
        while letters.count(letter) > 1:
            first, last = letters.index(letter), letters.rindex(letter)
            x = x.diagonal(0, first, last)
            letters = letters[:first] + letters[first + 1 : last] + letters[last + 1 :] + letter
    if summed := [axis for axis, letter in enumerate(letters) if letter not in wanted]:
        x = x.sum(summed)
    letters = "".join(letter for letter in letters if letter in wanted)
    return x if letters == wanted else x.permute([letters.index(letter) for letter in wanted])


def _merge(x: Tensor, start: int, count: int) -> Tensor:
    """Make one axis of `count` of them."""
    if count == 0:
        return x.unsqueeze(start)
    return x.flatten(start, start + count - 1)


def _contract(
    matmul: Matmul, factors: Sequence[Tensor], terms: Sequence[str], needed: str
) -> tuple[Tensor, str]:
    left, right = ("".join(dict.fromkeys(term)) for term in terms)
    batch = "".join(each for each in left if each in right and each in needed)
    summed = "".join(each for each in left if each in right and each not in needed)
    rows = "".join(each for each in left if each not in right and each in needed)
    columns = "".join(each for each in right if each not in left and each in needed)
    letters = batch + rows + columns
    lhs = _arrange(factors[0], terms[0], batch + rows + summed)
    rhs = _arrange(factors[1], terms[1], batch + summed + columns)
    num_batch, num_outer = len(batch), len(batch + rows)
    if not summed or lhs.shape[num_outer:] != rhs.shape[num_batch:][: len(summed)]:
        # There is no sum, or one that broadcasts.
        return torch.einsum(f"{terms[0]},{terms[1]}->{letters}", *factors), letters
    sizes = *lhs.shape[num_batch:num_outer], *rhs.shape[num_batch + len(summed) :]
    lhs = _merge(lhs, num_outer, len(summed))
    rhs = _merge(_merge(rhs, num_batch, len(summed)), num_batch + 1, len(columns))
    # Without a batch, the rows keep their axes, as those of a linear layer do.
    if batch or not rows:
        lhs = _merge(lhs, num_batch, len(rows))
    product = matmul(lhs, rhs, factors)
    return product.reshape([*product.shape[:num_batch], *sizes]), letters


def einsum(matmul: Matmul, equation: str, *operands: Any) -> Tensor:
    """Multiplies from left to right."""
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    if len(operands) < 2 or equation.count(",") != len(operands) - 1:
        return torch.einsum(equation, *operands)
    terms, output = _parse(equation, operands)
    result, letters = operands[0], terms[0]
    for number in range(1, len(operands)):
        needed = output + "".join(terms[number + 1 :])
        factors = result, operands[number]
        result, letters = _contract(matmul, factors, (letters, terms[number]), needed)
    return _arrange(result, letters, output)


def tensordot(matmul: Matmul, a: Tensor, b: Tensor, dims: Any = 2, out: Any = None) -> Tensor:
    if out is not None or isinstance(dims, Tensor):
        return torch.tensordot(a, b, dims, out)  # type: ignore[no-any-return]
    pairs = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    left, right = string.ascii_lowercase[: a.dim()], list(string.ascii_uppercase[: b.dim()])
    for mine, theirs in zip(*pairs, strict=True):
        right[theirs] = left[mine]
    kept = [each for each in (*left, *right) if (each in left) != (each in right)]
    return einsum(matmul, f"{left},{''.join(right)}->{''.join(kept)}", a, b)
